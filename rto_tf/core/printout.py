"""Groups, tables and policies as plain text."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from rto_tf.core.data.groups import parts_of
from rto_tf.core.options import Options
from rto_tf.core.rules.rule import Rule
from rto_tf.core.types import Group

# The rows that a printed table shows.
MOST = 40


def group_label(group: Group) -> str:
    """Returns a group's name for display. A value that could mislead as it stands is quoted."""
    return " × ".join(
        part if part.isprintable() and part == part.strip() and "×" not in part else repr(part)
        for part in parts_of(group)
    )


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], count: int, most: int | None = MOST
) -> list[str]:
    """Returns the first `most` of `count` rows (None: all) as lines, with numbers to the right."""
    cells = [header, *itertools.islice(rows, most)]
    first, *middle, _ = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = [
        "  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:-1], middle), row[-1]])
        for row in cells
    ]
    left_out = count - len(cells) + 1
    return lines + [f"  ... and {left_out:,} more"] * (left_out > 0)


def describe(
    options: Options,
    features: tuple[str, ...],
    groups: Sequence[Group],
    rule: Rule,
    most: int | None = MOST,
) -> str:
    """Returns the options, and the rule of the first `most` groups (None: of all)."""
    settings = [f"epsilon={options.epsilon:g}", f"rho={options.rho}"]
    numbers = {"gamma": options.gamma, "cutoff": options.cutoff}
    settings += [f"{name}={value:g}" for name, value in numbers.items() if value is not None]
    by = f" by {group_label(features)}" if features else ""
    figures = rule.figures()
    rows = (
        (group_label(group), *(f"{row[k]:+.6g}" for row in figures.values()), rule.in_words(k))
        for k, group in enumerate(groups)
    )
    lines = [
        f"Policy for {options.score_type} scores, {len(groups):,} groups{by} "
        f"({', '.join(settings)})",
        *table(("group", *figures, "rule"), rows, len(groups), most),
    ]
    if options.scale.decides:
        lines.append("Between the two ends, the chance of a yes rises from 0 to 1.")
    unseen = rule.take(np.array([-1])).in_words(0)
    unknown = "an error" if options.unknown_group == "error" else unseen
    return "\n".join([*lines, f"A missing or unseen group: {unknown}."])
