"""A policy in words, in the model's own score units."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rto_tf.core.groups import parts_of
from rto_tf.core.options import Options
from rto_tf.core.rule import DOMAINS, Rule
from rto_tf.core.types import Group

if TYPE_CHECKING:
    from rto_tf.core.policy import Policy

# The rows that a printed table shows.
MOST = 40


def group_label(group: Group) -> str:
    """Returns a group's name for display. A value that could mislead as it stands is quoted."""
    return " × ".join(
        part if part.isprintable() and part == part.strip() and "×" not in part else repr(part)
        for part in parts_of(group)
    )


def rule_in_words(options: Options, threshold: float) -> str:
    """Returns what a threshold does to a row of its group."""
    rule = Rule.of(options)
    if rule.cutoff is None:
        shift = f"score {'-' if threshold > 0 else '+'} {abs(threshold):.6g}"
        kept = f", kept within [{rule.low:g}, {rule.high:g}]" if options.output_range else ""
        return (shift if threshold else "score unchanged") + kept
    start, end = (float(edge[0]) for edge in rule.score_ends(np.array([threshold])))
    low, high = DOMAINS.get(options.score_type, (-math.inf, math.inf))
    if start >= high:
        return "always no"
    if end <= low:
        return "always yes"
    # Enough digits to tell the ends of a narrow ramp apart.
    digits = next((d for d in range(4, 16) if end - start > 10.0 ** (1 - d)), 16)
    no = f"always no below {start:.{digits}f}" if start > low else "never a certain no"
    yes = f"always yes above {end:.{digits}f}" if end < high else "never a certain yes"
    return f"{no}, {yes}"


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


def describe(policy: Policy, most: int | None = MOST) -> str:
    """Returns the options, and the rule of the first `most` groups (None: of all)."""
    settings = [f"epsilon={policy.epsilon:g}", f"rho={policy.rho}"]
    settings += [f"{n}={v:g}" for n, v in (("gamma", policy.gamma), ("cutoff", policy.cutoff)) if v]
    by = f" by {group_label(policy.group_features)}" if policy.group_features else ""
    count = len(policy.thresholds)
    rows = (
        (group_label(group), f"{threshold:+.6g}", rule_in_words(policy, threshold))
        for group, threshold in policy.thresholds.items()
    )
    lines = [f"Policy for {policy.score_type} scores, {count:,} groups{by} ({', '.join(settings)})"]
    lines += table(("group", "threshold", "rule"), rows, count, most)
    if policy.score_type != "regression":
        lines.append("Between the two ends, the chance of a yes rises from 0 to 1.")
    unknown = "an error" if policy.unknown_group == "error" else rule_in_words(policy, 0.0)
    return "\n".join([*lines, f"A missing or unseen group: {unknown}."])
