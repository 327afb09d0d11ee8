"""Classes beside the linear program of Xian and Zhao and beside holisticai; speed and memory."""

import copy
import functools
import tracemalloc
from collections.abc import Iterator
from typing import Any

import clarabel
import numpy as np
import pandas as pd
from holisticai.bias.mitigation.postprocessing.ml_debiaser.reduce2binary.algorithm import (
    Reduce2BinaryAlgorithm,
)
from scipy import sparse, special
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.cases import DATA
from benchmarks.measure import Rows, best, duration, made_up_rows, once, rates, table, times
from benchmarks.tools import Predict, ours
from examples import adult_data

FIT_ROWS = 8000
CASES = (("hours_per_week", 0.0), ("occupation", 0.0), ("occupation", 0.05))


def tables(scale: float) -> Iterator[str]:
    quality = []
    speed = []
    for target, epsilon in CASES:
        fit, test = adult_classes(target, max(round(FIT_ROWS * scale), 500))
        case = [f"{target}, {fit.scores.shape[1]} classes", epsilon]
        fitted = {
            "rto-tf": best(ours, fit, score_type="multiclass", epsilon=epsilon),
            "Linear program": once(linear_program, fit, epsilon),
        }
        if not epsilon:
            fitted["holisticai"] = once(holisticai, fit)
        answers = {"Base model": likeliest(test.scores, test.groups)}
        answers |= {tool: each(test.scores, test.groups) for tool, (_, each) in fitted.items()}
        if not epsilon:
            answers["holisticai's likeliest class"] = likeliest(answers["holisticai"], test.groups)
        for tool, h in answers.items():
            gap = max(np.ptp(rates(column, test.groups)) for column in h.T)
            accuracy = h[np.arange(len(h)), test.labels].mean()
            drawn = np.mean(h.max(axis=1) < 1 - 1e-9)
            quality.append([*case, tool, f"{accuracy:.2%}", f"{gap:.3f}", f"{drawn:.1%}"])
        seconds = [seconds for seconds, _ in fitted.values()]
        cells = list(map(duration, seconds))
        if "holisticai" not in fitted:
            cells.append("")
        speed.append([*case, *cells, times(seconds[1] / seconds[0])])
    header = ["Target", "ε", "Tool", "Accuracy", "Gap", "Left to chance"]
    yield table("Classes on held-out rows of Adult, by sex", header, quality)
    header = ["Target", "ε", "rto-tf", "Linear program", "holisticai", "Linear program ÷ rto-tf"]
    yield table(f"A fit of classes on {len(fit.scores):,} rows", header, speed)
    yield growth(scale)


def growth(scale: float) -> str:
    lines = []
    before = None
    for count in (round(rows * scale) for rows in (10**5, 10**6, 10**7)):
        random = np.random.default_rng(0)
        rows = made_up_rows(count, 10)
        binary = best(ours, rows)[0]
        tiers = best(ours, rows, cutoff=[0.2, 0.4, 0.6, 0.8])[0]
        logits = random.normal(size=(count, 5)) + random.normal(0, 0.5, (10, 5))[rows.groups]
        rows = rows._replace(scores=special.softmax(logits, axis=1))
        del logits
        seconds = best(ours, rows, score_type="multiclass")[0]
        tracemalloc.start()
        ours(rows, score_type="multiclass")
        peak = tracemalloc.get_traced_memory()[1] / rows.scores.nbytes
        tracemalloc.stop()
        ratios = times(seconds / binary), times(seconds / before) if before else "", times(peak)
        lines.append([f"{count:,}", *map(duration, (binary, tiers, seconds)), *ratios])
        before = seconds
    header = ["Rows", "Binary", "5 tiers", "5 classes", "Classes ÷ binary", "÷ the row above"]
    return table("Fits with 10 groups", [*header, "Added memory ÷ the scores' own"], lines)


@functools.cache
def adult_classes(target: str, count: int) -> tuple[Rows, Rows]:
    """Returns a model's chances for `count` rows to fit on, and for Adult's test file."""
    rows, test = map(pd.DataFrame, adult_data.load(DATA if any(DATA.glob("adult.*")) else None))
    rows = pd.concat([rows.sample(frac=1, random_state=0), test.assign(is_test=True)])
    rows = rows[~rows.occupation.isin(["?", "Armed-Forces"])]
    is_test = rows.pop("is_test").notna().to_numpy()
    values = np.digitize(rows[target], [30, 40, 41, 51]) if target != "occupation" else rows[target]
    labels, groups = (np.unique(column, return_inverse=True)[1] for column in (values, rows.sex))
    inputs = pd.get_dummies(rows.drop(columns=["fnlwgt", "native_country", target])).to_numpy(float)
    is_fit = np.arange(len(rows)) < count
    seen = ~is_fit & ~is_test
    model = HistGradientBoostingClassifier(max_iter=30, random_state=0)
    model.fit(inputs[seen], labels[seen])
    fit, test = (
        Rows(model.predict_proba(inputs[part]), groups[part], labels[part])
        for part in (is_fit, is_test)
    )
    return fit, test


def likeliest(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.eye(scores.shape[1])[scores.argmax(axis=1)]


def linear_program(rows: Rows, epsilon: float) -> Predict:
    """Solves our problem at γ = 0 with Clarabel. Its duals are each group's thresholds.

    The variables are h, row by row, and then each class's common rate.
    """
    count, classes = rows.scores.shape
    size = rows.scores.size
    totals = np.bincount(rows.groups)
    members = sparse.csr_matrix((np.ones(count), (rows.groups, np.arange(count))))
    offsets = sparse.kron(sparse.hstack([members, -totals[:, None]]), sparse.eye(classes))
    sums = sparse.kron(sparse.eye(count, count + 1), np.ones((1, classes)))
    sides = [offsets, -offsets] if epsilon else [offsets]
    bands = np.tile(epsilon / 2 * totals.repeat(classes), len(sides))
    equal = count if epsilon else count + len(bands)
    bounds = np.concatenate([np.ones(count), bands, np.zeros(size)])
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    solution = clarabel.DefaultSolver(
        sparse.csc_matrix((size + classes, size + classes)),
        np.append(-rows.scores, np.zeros(classes)),
        sparse.vstack([sums, *sides, -sparse.eye(size, size + classes)]).tocsc(),
        bounds,
        [clarabel.ZeroConeT(equal), clarabel.NonnegativeConeT(len(bounds) - equal)],
        settings,
    ).solve()
    if "Solved" not in str(solution.status):
        raise RuntimeError(f"Clarabel ended with {solution.status}")
    duals = np.reshape(solution.z[count : count + len(bands)], (len(sides), -1, classes))
    thresholds = duals[0] - duals[1:].sum(axis=0)
    return lambda scores, groups: likeliest(scores - thresholds[groups], groups)


class _Replayed:
    """Stands in for one class's debiaser. It keeps each fit, and on new rows repeats them."""

    def __init__(self, debiaser: Any, fits: int) -> None:
        self._debiaser = debiaser
        self._fits = fits
        self._kept = []

    def fit(self, scores: np.ndarray, groups: np.ndarray) -> None:
        if len(self._kept) < self._fits:
            self._debiaser.fit(scores, groups)
            self._kept.append(copy.deepcopy(self._debiaser))
        else:
            self._kept.append(self._kept.pop(0))

    def predict(self, scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return self._kept[-1].predict(scores, groups)


def holisticai(rows: Rows) -> Predict:
    """Its inner class fits whenever it predicts, so new rows get the steps of the fit rows.

    γ is ours, and the rest are the defaults of its public class.
    """
    classes = rows.scores.shape[1]
    model = Reduce2BinaryAlgorithm(
        gamma=0.05, num_classes=classes, sgd_steps=10_000, max_iter=5, verbose=False
    )
    model.debiasers = {c: _Replayed(each, model.max_iter) for c, each in model.debiasers.items()}
    model.predict(rows.scores, rows.groups)
    return model.predict
