"""Held-out accuracy and gap at ε = 0, on real scores, over random halvings of each file."""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from scipy import stats

from benchmarks import tools
from benchmarks.cases import coverage, real_cases
from benchmarks.measure import Rows, rates, table

SPLITS = 20
# A peer that only draws decisions is averaged over this many, to come near its expected values.
DRAWS = 25

Tool = Callable[[Rows], tools.Predict]
CLASSIFIERS: dict[str, Tool] = {
    "Base model": lambda rows: lambda scores, groups: 1.0 * (scores > 0.5),
    "rto-tf": tools.ours,
    '`rho="labels"`': functools.partial(tools.ours, rho="labels"),
    **tools.PEERS,
}
REGRESSORS: dict[str, Tool] = {
    "Base model": lambda rows: lambda scores, groups: scores,
    "rto-tf": functools.partial(tools.ours, score_type="regression"),
    "equipy": tools.equipy,
}


def tables(scale: float) -> Iterator[str]:
    splits = max(round(SPLITS * scale), 2)
    cases = real_cases()
    yield coverage()
    accuracies = []
    gaps = []
    regressions = []
    for name, rows in cases.items():
        if not np.isin(rows.labels, (0, 1)).all():
            by_tool = trials(rows, REGRESSORS, splits, regression_figures)
            regressions += [[name, tool, *map(mean, each.T)] for tool, each in by_tool.items()]
            continue
        by_tool = trials(rows, CLASSIFIERS, splits, classification_figures)
        accuracies.append([name, *(mean(100 * each[:, 0], 2) for each in by_tool.values())])
        accuracies[-1].append(lead(by_tool))
        gaps.append([name, *(mean(100 * each[:, 1], 2) for each in by_tool.values())])
    header = ["Scores, group", *CLASSIFIERS]
    yield table("Held-out accuracy, %", [*header, "rto-tf less the best peer"], accuracies)
    yield table("Held-out gap, percentage points", header, gaps)
    header = ["Scores, group", "Tool", "Mean squared error", "Gap of means", "KS distance"]
    yield table("Held-out regression", header, regressions)


def halved(rows: Rows, seed: int) -> list[Rows]:
    """Returns a random half of the rows, and the other half."""
    halves = np.array_split(np.random.default_rng(seed).permutation(len(rows.scores)), 2)
    return [Rows(*(column[half] for column in rows)) for half in halves]


def trials(
    rows: Rows, fitters: Mapping[str, Tool], splits: int, figures: Callable[..., list[float]]
) -> dict[str, np.ndarray]:
    """Returns each tool's figures, a row per split. They are NaN where the tool raised."""
    by_tool: dict[str, list[list[float]]] = {name: [] for name in fitters}
    for seed in range(splits):
        fit, test = halved(rows, seed)
        for name, tool in fitters.items():
            try:
                predict = tool(fit)
                draws = DRAWS if getattr(tool, "func", tool) in tools.DRAWING else 1
                h = np.mean([predict(test.scores, test.groups) for _ in range(draws)], axis=0)
            except Exception:
                if name not in tools.PEERS:
                    raise
                h = np.full(len(test.scores), np.nan)
            by_tool[name].append(figures(h, test))
    return {name: np.array(each) for name, each in by_tool.items()}


def classification_figures(h: np.ndarray, test: Rows) -> list[float]:
    return [1 - np.mean(abs(h - test.labels)), np.ptp(rates(h, test.groups))]


def regression_figures(h: np.ndarray, test: Rows) -> list[float]:
    parts = [h[test.groups == group] for group in np.unique(test.groups)]
    distance = max(stats.ks_2samp(one, other).statistic for one in parts for other in parts)
    return [np.mean((h - test.labels) ** 2), np.ptp(rates(h, test.groups)), distance]


def mean(values: np.ndarray, digits: int = 4, sign: str = "") -> str:
    """Returns the mean and its standard error, and on how many splits the tool raised."""
    kept = values[~np.isnan(values)]
    failures = f" ({len(values) - len(kept)} raised)" if len(kept) < len(values) else ""
    if len(kept) < 2:
        return failures.strip()
    return f"{kept.mean():{sign}.{digits}f} ± {stats.sem(kept):.{digits}f}{failures}"


def lead(by_tool: Mapping[str, np.ndarray]) -> str:
    """Returns the difference in accuracy from the best peer, on the splits where that one ran."""
    leads = [by_tool["rto-tf"][:, 0] - by_tool[name][:, 0] for name in tools.PEERS]
    least = min((each[~np.isnan(each)] for each in leads if not np.isnan(each).all()), key=np.mean)
    return mean(100 * least, 2, "+")
