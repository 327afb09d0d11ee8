"""How often `assurance=0.95` keeps its promise, with each file of real scores as the population."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import rto_tf
from benchmarks.cases import classifiers, coverage
from benchmarks.measure import Rows, rates, table

SAMPLES = 500
# Each limit's options, and the labels whose rows it compares; None stands for all rows.
LIMITS: dict[str, tuple[dict[str, Any], tuple[int | None, ...]]] = {
    "Statistical parity": ({}, (None,)),
    "`min_ratio=0.8`": ({"min_ratio": 0.8}, (None,)),
    "True positive rates": ({"criterion": "true_positive_rate_parity"}, (1,)),
    "False positive rates": ({"criterion": "false_positive_rate_parity"}, (0,)),
    "Equalized odds": ({"criterion": "equalized_odds"}, (0, 1)),
}
SHARES = {2: [0.5, 0.5], 5: [0.4, 0.25, 0.17, 0.11, 0.07]}
ROWS = 10_000


def tables(scale: float) -> Iterator[str]:
    yield coverage()
    samples = max(round(SAMPLES * scale), 4)
    lines = []
    for name, (options, labels) in LIMITS.items():
        for count in SHARES:
            # A true positive rate rests on few rows, so they can promise only a wide limit.
            epsilon = {2: 0.12, 5: 0.3}[count] if 1 in labels else {2: 0.05, 5: 0.08}[count]
            given = {**options, "epsilon": epsilon / 2 if "min_ratio" in options else epsilon}
            by_file = np.array(
                [
                    trials(spread(rows, count), given, labels, samples)
                    for rows in classifiers().values()
                ]
            )
            kept, plain, gap, cost, refused = by_file.T
            cells = [
                f"{kept.min():.1%}",
                f"{plain.min():.0%}",
                f"{gap.min():.3f} to {gap.max():.3f}",
            ]
            cells += [f"{100 * cost.min():.2f} to {100 * cost.max():.2f}", int(refused.sum())]
            lines.append([name, count, given["epsilon"], *cells])
    header = ["Limit", "Groups", "ε", "Kept, worst file", "A plain fit, worst file"]
    header += ["Mean true gap", "Cost in accuracy, points", "Refused"]
    yield table(f"Promises kept in {samples} samples of {ROWS:,} rows", header, lines)


def spread(rows: Rows, count: int) -> Rows:
    """Returns the rows in new groups that follow the scores, so that every limit binds."""
    random = np.random.default_rng(0)
    ranks = (rows.scores + random.normal(0, 1e-9, len(rows.scores))).argsort().argsort()
    order = (ranks / len(ranks) + random.normal(0, 0.45, len(ranks))).argsort().argsort()
    groups = np.searchsorted(np.cumsum(SHARES[count]) * len(order), order, side="right")
    return rows._replace(groups=groups)


def trials(
    population: Rows, options: dict[str, Any], labels: tuple[int | None, ...], samples: int
) -> list[float]:
    """Returns the shares kept with and without the promise, its gap, its cost, and its refusals."""
    assured = []
    plain = []
    for seed in range(samples):
        drawn = np.random.default_rng(seed).integers(len(population.scores), size=ROWS)
        scores, groups, outcomes = (column[drawn] for column in population)
        fit = functools.partial(rto_tf.fit, scores, groups, labels=outcomes, **options)
        with contextlib.suppress(ValueError):
            assured.append(on_population(fit(assurance=0.95), population, labels))
        # A tenth as many plain fits are enough to show the difference.
        if seed % 10 == 0:
            with contextlib.suppress(ValueError):
                plain.append(on_population(fit(), population, labels))
    kept, gap, accuracy = np.mean(assured, axis=0)
    plain_kept, _, plain_accuracy = np.mean(plain, axis=0)
    return [kept, plain_kept, gap, plain_accuracy - accuracy, samples - len(assured)]


def on_population(policy: rto_tf.Policy, rows: Rows, labels: tuple[int | None, ...]) -> list[float]:
    """Returns whether the limit holds, the gap, and the accuracy."""
    h = policy.predict(rows.scores, rows.groups)
    counted = (slice(None) if label is None else rows.labels == label for label in labels)
    compared = [rates(h[part], rows.groups[part]) for part in counted]
    excess = max(policy.min_ratio * each.max() - each.min() for each in compared)
    accuracy = 1 - np.mean(abs(h - rows.labels))
    return [excess <= policy.epsilon, max(map(np.ptp, compared)), accuracy]
