"""A `Measurement` as text for a terminal. That class imports this, so its type is not named."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rto_tf.data.display import WIDTH, figure, group_label, reading_order, table
from rto_tf.stats.sums import ERROR_RATES

_MOST_OUTCOMES = 12


def attribute_of(found: Any) -> str:
    """Returns what a measurement's groups are by, such as "sex × race within degree"."""
    within = found.settings.within
    compared = tuple(name for name in found.group_features if name not in within)
    name = group_label(compared) if compared else "group"
    return f"{name} within {group_label(within)}" if within else name


def reference_of(found: Any) -> str | None:
    """Returns the name of the reference that the user chose for these groups, if there is one."""
    parts = found.settings.reference_for(found.group_features)
    return group_label(tuple(parts.values())) if parts else None


def wrapped(lines: Iterable[str]) -> str:
    """Joins lines, and breaks those that are over `WIDTH`."""
    return "\n".join(line if len(line) <= WIDTH else textwrap.fill(line, WIDTH) for line in lines)


def described(found: Any) -> str:
    """Returns the figures and the tables, for each attribute and for the groups as given."""
    lines = [f"Measurement of {found.settings.subject}"]
    if found.settings.flags and found.cuts:
        lines.append("Low tiers are favourable, so ratios compare the shares under each cutoff.")
    elif found.settings.flags:
        lines.append("The decision 1 is unfavourable, so ratios compare the shares that get 0.")
    if found.accuracy is not None:
        lines.append(f"{accuracy_title(found)}: {found.accuracy:.4f}")
    if found.error is not None:
        lines.append(f"Mean squared error: {found.error:.4g}")
    if found.label_correction:
        lines.append(
            f"No label: {found.unlabelled_share:.2%} of the rows. {found.label_correction}"
        )
    for each in (*found.by.values(), found):
        lines += ["", *_summary(each), *(outcome_tables if found.classes else _tables)(each)]
    if found.classes:
        return wrapped(lines)
    return wrapped([*lines, "", "No p-value is adjusted for the number of groups."])


def accuracy_title(found: Any) -> str:
    """Returns what a measurement's accuracy is called."""
    return "Accuracy" + ", as a mean over the cutoffs" * (len(found.cuts) > 1)


def shown_outcomes(found: Any, most: int, before: Any = None) -> list[int]:
    """Returns the tiers or classes to show, in order: if there are many, those of largest gap."""
    return largest_gaps(found, most, before, "classes")


def largest_gaps(found: Any, most: int, before: Any = None, kind: str = "") -> list[int]:
    """Returns, in order, the cutoffs or else the classes that have or had the largest gaps."""
    kind = kind or ("cuts" if found.cuts else "classes")
    sides = zip(getattr(found, kind), getattr(before or found, kind), strict=True)
    gaps = [max(each.gap or 0 for each in pair) for pair in sides]
    return sorted(sorted(range(len(gaps)), key=lambda c: -gaps[c])[:most])


def outcome_tables(found: Any, before: Any = None) -> Iterator[str]:
    """Yields each group's share of each outcome, and the gap at each cutoff or in each class."""
    groups, names = sorted(found.groups, key=reading_order), found.classes.names
    shown = shown_outcomes(found, _MOST_OUTCOMES, before)

    def change(read: Callable[[Any], float | None], write: Callable[[Any], str] = figure) -> str:
        return " to ".join(write(read(side)) for side in (before, found) if side)

    def shares(group: Any, outcomes: list[int]) -> list[str]:
        own = found.groups[group]
        cells = (
            change(lambda side, c=c: side.classes[c].groups[group].rate, "{:.4f}".format)  # type: ignore[misc]
            for c in outcomes
        )
        rows = "?" if own.rows is None else f"{own.rows:,}"
        return [group_label(group) + " *" * own.left_out, rows, *cells, ""]

    yield "Each group's share of each outcome" + ", before and after" * bool(before) + ":"
    for start in range(0, len(shown), 3):
        outcomes = shown[start : start + 3]
        titles = (group_label(found.settings.outcome.title(c))[:20] for c in outcomes)
        rows = (shares(group, outcomes) for group in groups)
        yield from map(str.rstrip, table(["group", "rows", *titles, ""], rows, len(groups)))
        yield ""
    if len(shown) < len(names):
        yield f"Those are the {len(shown)} of {len(names):,} outcomes with the largest gaps."
    kind, places = "cuts" if found.cuts else "classes", largest_gaps(found, _MOST_OUTCOMES, before)

    def gaps(c: int) -> list[str]:
        own = getattr(found, kind)[c]
        gap = change(lambda side: getattr(side, kind)[c].gap)
        ratio = change(lambda side: getattr(side, kind)[c].ratio)
        return [own.settings.part, gap, figure(own.gap_bound), ratio, figure(own.ratio_bound)]

    yield from table(["", "gap", "at most", "ratio", "at least"], map(gaps, places), len(places))


def _summary(found: Any) -> Iterator[str]:
    rows = "?" if found.rows is None else f"{found.rows:,}"
    overall = f", overall {found.settings.rate_word} {figure(found.rate)}" * (not found.classes)
    yield f"By {attribute_of(found)}: {rows} rows{overall}"
    if reference := reference_of(found):
        yield f"Gaps and ratios are against {reference}"
    sure, about = f"with {found.confidence * 100:g}% confidence", "about " * found.approximate
    for name, side in (("gap", "at most"), ("ratio", "at least")):
        value, bound = getattr(found, name), getattr(found, f"{name}_bound")
        if value is None:
            yield f"{name.capitalize()}: none, as {found.reasons[name]}"
        elif bound is None:
            yield f"{name.capitalize()}: {value:.4g}; no bound, as {found.reasons[f'{name}_bound']}"
        else:
            yield f"{name.capitalize()}: {value:.4g}; {side} {about}{bound:.4g} {sure}"
    if len(found.groups) > 2 and not found.classes and (pair := found.clearest_pair):
        lower, higher = map(group_label, pair)
        yield f"Clearest difference: {lower} has a lower {found.settings.rate_word} than {higher}"
    for rate in (name for name in ERROR_RATES if name in found.comparisons):
        gap = getattr(found, f"{rate}_gap")
        shown = f"none, as {found.reasons[f'{rate}_gap']}" if gap is None else f"{gap:.4g}"
        yield f"Gap in {rate.replace('_', ' ')}s: {shown}"
    if found.missing_share:
        count = "" if found.missing_rows is None else f"{found.missing_rows:,} rows, "
        name = group_label(found.group_features or "group")
        theirs = f", {found.settings.rate_word} {figure(found.missing_rate)}"
        theirs *= found.missing_rate is not None
        yield f"Unknown {name}: {count}{found.missing_share:.2%}{theirs}"
    if found.left_out:
        yield f"* Left out of comparisons, as under {found.settings.min_share * 100:g}% of the rows"


def _tables(found: Any) -> Iterator[str]:
    groups, decides = sorted(found.groups, key=reading_order), found.settings.outcome.decides

    def table_of(columns: dict[str, str | Callable[[Any], str]]) -> list[str]:
        def cells(group: Any) -> list[str]:
            own = found.groups[group]
            figures = (c(own) if callable(c) else figure(getattr(own, c)) for c in columns.values())
            return [group_label(group) + " *" * own.left_out, *figures]

        return table(["group", *columns], map(cells, groups), len(groups))

    def amount(value: float | None) -> str:
        return "none" if value is None else f"{value:,.1f}".removesuffix(".0")

    def with_count(rate: float | None, count: int | None) -> str:
        return figure(rate) + ("" if count is None else f" of {count:,}")

    yield from table_of(
        {
            "rows": lambda own: "?" if own.rows is None else f"{own.rows:,}",
            **({"yeses": lambda own: amount(own.yeses)} if decides else {}),
            found.settings.rate_word: "rate",
            "ratio": "ratio",
            **({} if decides or found.unlabelled_share == 1 else {"squared error": "error"}),
            "interval": lambda g: "{:.4g} to {:.4g}".format(*g.interval) if g.interval else "none",
        }
    )
    if found.gap is not None:
        size = (lambda own: amount(own.shortfall)) if decides else "standardised_difference"
        yield ""
        yield from table_of(
            {
                "difference": lambda g: "reference" if g.is_reference else figure(g.difference),
                "z" if decides else "t": "z",
                "p-value": lambda g: "<1e-300" if g.p_value == 0 else figure(g.p_value),
                "shortfall" if decides else "standardised": size,
            }
        )
    if decides and found.unlabelled_share < 1:
        yield ""
        yield from table_of(
            {
                "true positives": lambda own: with_count(own.true_positive_rate, own.positives),
                "false positives": lambda own: with_count(own.false_positive_rate, own.negatives),
                "precision": "precision",
                "base rate": "base_rate",
            }
        )
