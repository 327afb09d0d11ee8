"""Groups with few rows, beside the peers. A file of real scores is the population."""

import functools
from collections.abc import Iterator

import numpy as np

from benchmarks import tools
from benchmarks.cases import coverage, real_cases
from benchmarks.criteria import CRITERIA, label_figures
from benchmarks.measure import Rows, table
from benchmarks.quality import Tool

SAMPLES = 20
# Each population, and the number of its rows that a fit sees.
CASES = (("adult_hgb, race", 9769), ("adult_hgb, race", 3000), ("adult_rf, race", 9769))
TITLES = {"true_positive_rate_parity": "True positive rates", "equalized_odds": "Equalized odds"}


def tables(scale: float) -> Iterator[str]:
    yield coverage()
    samples = max(round(SAMPLES * scale), 2)
    gap_lines = []
    accuracy_lines = []
    for criterion, title in TITLES.items():
        fitters = tools_for(criterion)
        by_case = []
        for name, size in CASES:
            means, skipped = trials(real_cases()[name], size, fitters, criterion, samples)
            by_case.append(means)
            case = f"{name}, {size:,}"
            gap_lines.append([title, case, *gap_cells(means, list(fitters)), skipped])
            accuracy_lines.append([title, case, *accuracy_cells(means)])
        means = np.mean(by_case, axis=0)
        gap_lines.append([title, "Mean", *gap_cells(means, list(fitters)), ""])
        accuracy_lines.append([title, "Mean", *accuracy_cells(means)])
    header = ["Criterion", "Scores, group, rows", *fitters]
    yield table(
        f"Small groups: mean gap on the population over {samples} samples",
        [*header, "rto-tf ÷ fairlearn", "Samples skipped"],
        gap_lines,
    )
    yield table("Small groups: mean accuracy on the population, %", header, accuracy_lines)


def tools_for(criterion: str) -> dict[str, Tool]:
    """Returns each way to fit, at ε = 0."""
    given = {"criterion": criterion, "epsilon": 0.0}
    return {
        "Base model": lambda _: lambda scores, _: 1.0 * (scores > 0.5),
        "rto-tf": functools.partial(tools.ours, **given),
        '`small_groups="exact"`': functools.partial(tools.ours, small_groups="exact", **given),
        "fairlearn": functools.partial(tools.fairlearn_chances, **given),
        "error-parity": functools.partial(tools.error_parity, **given),
    }


def trials(
    population: Rows, size: int, fitters: dict[str, Tool], criterion: str, samples: int
) -> tuple[np.ndarray, int]:
    """Returns each tool's mean accuracy and gap, and the number of samples that were skipped.

    Rows are drawn with replacement, as from a population that is far larger than a sample. One in
    which some group lacks a label is skipped for all tools, as the peers raise on it.
    """
    figures = []
    skipped = 0
    cells = 2 * len(np.unique(population.groups))
    random = np.random.default_rng(0)
    while len(figures) < samples:
        drawn = random.integers(len(population.scores), size=size)
        rows = Rows(*(column[drawn] for column in population))
        if len(np.unique(2 * rows.groups + rows.labels)) < cells:
            skipped += 1
            continue
        chances = (fit(rows)(population.scores, population.groups) for fit in fitters.values())
        figures.append([label_figures(CRITERIA[criterion], h, population)[:2] for h in chances])
    return np.mean(figures, axis=0), skipped


def gap_cells(means: np.ndarray, names: list[str]) -> list[str]:
    gaps = dict(zip(names, means[:, 1], strict=True))
    return [*(f"{gap:.3f}" for gap in gaps.values()), f"{gaps['rto-tf'] / gaps['fairlearn']:.2f}"]


def accuracy_cells(means: np.ndarray) -> list[str]:
    return [f"{100 * accuracy:.2f}" for accuracy in means[:, 0]]
