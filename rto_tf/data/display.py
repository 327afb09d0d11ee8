"""Groups and figures for a reader: as text, as tables, and as pandas DataFrames."""

import itertools
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from rto_tf.base.messages import listing, shown
from rto_tf.base.types import Group
from rto_tf.data.groups import BLANK, is_partial, parts_of, value_in, values_of

# The rows that a printed table shows.
MOST = 40
# The columns of a terminal.
WIDTH = 100


def group_label(group: Group) -> str:
    """Returns a group's name for display. A value that could mislead as it stands is quoted."""
    if is_partial(group):
        return " × ".join(group_label(part) or "(blank)" for part in group)
    return " × ".join(
        part if part.isprintable() and part == part.strip() and "×" not in part else repr(part)
        for part in parts_of(group)
    )


def figure(value: float | None, sign: Literal["+", "-"] = "-") -> str:
    """Returns four significant digits, or every digit before the point, or "none".

    With the `sign` "+", a positive number has its sign too.
    """
    if value is None or value != value:
        return "none"
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e12 else f"{value:{sign}.4g}"


def value_label(group: Group, features: Sequence[str]) -> str:
    """Returns "sex: F" for the group that is one value of one feature, such as ("F", "")."""
    place, value = value_in(group)
    return f"{group_label(features[place])}: {group_label(value)}"


def by_feature_name(groups: Iterable[Any], features: Sequence[str]) -> list[Group]:
    """Returns groups for a message, with "sex: F" for one that has blanks, such as ("F", "")."""
    return [
        ", ".join(f"{name}: {part}" for name, part in zip(features, group, strict=True) if part)
        if is_partial(group)
        else group
        for group in groups
    ]


def values_in_words(groups: Sequence[Group], features: Sequence[str]) -> str:
    """Returns the values that some groups have, such as "sex 'F', 'M'; race 'a', 'b'"."""
    if len(features) < 2:
        return listing(groups)
    pairs = list(map(value_in, values_of(groups)))
    return "; ".join(
        f"{group_label(feature)} {listing([value for k, value in pairs if k == place])}"
        for place, feature in enumerate(features)
    )


def unknown_in_words(
    unknown: Iterable[Group | None], known: Sequence[Group], features: Sequence[str]
) -> str:
    """Says what keeps some groups from being among the `known`: a blank, or what is new."""
    names = list(map(group_label, features or ["the group"]))
    values = set(map(value_in, values_of(known)))
    faults = []
    for group in unknown:
        parts = [BLANK] * len(names) if group is None else parts_of(group)
        lacking = [pair for pair in enumerate(parts) if pair not in values]
        for place, value in lacking:
            if value == BLANK:
                faults.append(f"{names[place]} is blank")
            else:
                faults.append(f"{names[place]} {shown(value)} is not in the policy")
        if not lacking:
            pairs = (f"{name} {shown(value)}" for name, value in zip(names, parts, strict=True))
            faults.append(f"{' with '.join(pairs)} is not in the policy")
    return listing(list(dict.fromkeys(faults)), str)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], count: int, most: int | None = MOST
) -> list[str]:
    """Returns the first `most` of `count` rows (None: all) as lines, with numbers to the right.

    A name that would make the table wider than `WIDTH` stands above its row.
    """
    cells = [header, *itertools.islice(rows, most)]
    lines = []
    _, *middle, last = (max(map(len, column)) for column in zip(*cells, strict=True))
    room = max(WIDTH - sum(middle) - last - 2 * len(header), len(header[0]), 16)
    first = max(width for row in cells if (width := _width(row[0])) <= room)
    for name, *figures, end in cells:
        if (width := _width(name)) > room:
            fitting = WIDTH if width == len(name) else WIDTH // 2
            lines += textwrap.wrap(name, fitting, initial_indent="  ", subsequent_indent="  ")
            name = ""
            width = 0
        lines.append(
            "  ".join(["", name + " " * (first - width), *map(str.rjust, figures, middle), end])
        )
    left_out = count - len(cells) + 1
    return [*lines, f"  ... and {left_out:,} more"] if left_out > 0 else lines


def _width(text: str) -> int:
    """Returns the columns that a text takes. A Chinese or Japanese character takes two."""
    return len(text) + sum(unicodedata.east_asian_width(each) in "WF" for each in text)


def reading_order(group: Group) -> list[Any]:
    """A sort key that ignores case, and puts "district 2" before "district 10".

    Bands come in order too, as "under 25" goes before any other name.
    """
    return [_reading_order(part.casefold()) for part in parts_of(group)]


def _reading_order(name: str) -> list[Any]:
    pieces = re.split(r"((?:^-)?[0-9]+(?:\.[0-9]+)?)", name)
    is_lowest_band = pieces[0].rstrip("-") == "under " and len(pieces) == 3
    return [not is_lowest_band, *(float(p) if i % 2 else p for i, p in enumerate(pieces))]


def frame_of(rows: Iterable[Mapping[str, Any]]) -> Any:
    """Returns a row for each mapping.

    A pair (low, high) takes two columns, None becomes NaN, and a figure that no row has is dropped.
    """
    import pandas as pd

    def flat(row: Mapping[str, Any]) -> dict[str, Any]:
        cells = {}
        for name, value in row.items():
            if isinstance(value, tuple):
                cells[f"{name}_low"], cells[f"{name}_high"] = value
            elif value is not None:
                cells[name] = value
        return cells

    return pd.DataFrame(map(flat, rows))


def frame_by_group(rows: Mapping[Group, Mapping[str, Any]], features: tuple[str, ...]) -> Any:
    """Returns `frame_of` the rows, indexed by group. A cross has a level for each feature."""
    import pandas as pd

    index = pd.MultiIndex.from_tuples(map(parts_of, rows), names=features or ("group",))
    return frame_of(rows.values()).set_axis(
        index if len(features) > 1 else index.get_level_values(0)
    )


def frame_by_value(rows: Mapping[Group, Mapping[str, Any]], features: tuple[str, ...]) -> Any:
    """Returns `frame_of` the rows of values such as ("F", ""), indexed by feature and value."""
    by_value: dict[Group, Mapping[str, Any]] = {}
    for group, row in rows.items():
        place, value = value_in(group)
        by_value[features[place], value] = row
    return frame_by_group(by_value, ("feature", "value"))
