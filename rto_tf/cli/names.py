"""Gives the spellings in a file their meaning as groups or labels, or says why it cannot."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from rto_tf.cli.tables.numbers import is_real
from rto_tf.cli.tables.staged import Spelling, Staged, Wanted
from rto_tf.core.data.values import appearance
from rto_tf.core.messages import listing, shown, warn

_BOOLEANS = {"true": "1", "false": "0", "": ""}


def group_values(
    rows: Staged, column: Wanted, known: Collection[str], *, case_sensitive: bool
) -> np.ndarray:
    """Returns the group that each spelling stands for, given the values that a policy knows."""
    names = rows.names[column]
    as_text = any(value.casefold() in _BOOLEANS for value in known)
    booleans = _are_booleans(rows, column) and not as_text
    # A policy fitted in Python may hold spaces, which a text table does not keep; and é may be
    # one character or two. Either way the policy's spelling stands, or else the file's first.
    spellings = defaultdict(list)
    for value in known:
        spellings[unicodedata.normalize("NFC", value.strip())].append(value)

    def meaning(name: Spelling) -> str:
        if booleans:
            return _BOOLEANS[name.value.casefold()]
        if not name.value:
            return ""
        if name.cell in known:
            return name.cell
        same = spellings.setdefault(unicodedata.normalize("NFC", name.value), [name.value])
        return same[0] if len(same) == 1 else name.value

    values = [meaning(name) for name in names]
    if not case_sensitive:
        _refuse_lookalikes(rows, column, values, known)
    spaced = [name.cell for name in names if name.cell != name.cell.strip() and name.value]
    if spaced and not known and rows.table.delimiter is None:
        warn(
            f"{rows.table.name}, column {column.name!r}: the spaces around {listing(spaced)} were "
            "removed. An exported model matches groups exactly, so send them without."
        )
    return np.array(values, dtype=object)


def feature_dtype(rows: Staged, column: Wanted) -> str:
    """Returns the type that a group feature has in the file, or that its text plainly has."""
    declared = rows.sql_type(column)
    if _are_booleans(rows, column):
        return "bool"
    if declared is None:
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}|", n.value) for n in rows.names[column])
        return "int64" if whole else "string"
    if is_real(declared):
        return "float32"
    return "int64" if re.fullmatch(r"U?(TINY|SMALL|BIG)?INT(EGER)?", declared) else "string"


def label_values(rows: Staged, column: Wanted, positive: str | None) -> np.ndarray:
    """Returns 1 or 0 for each spelling of a label."""
    names = rows.names[column]
    values = [name.value for name in names]
    yes = "1" if positive is None else Spelling(positive, 0).value
    if all(value.casefold() in _BOOLEANS for value in values):
        values = [_BOOLEANS[value.casefold()] for value in values]
        yes = _BOOLEANS.get(yes.casefold(), yes)
    no = "0" if positive is None else next((value for value in values if value != yes), None)
    for name, value in zip(names, values, strict=True):
        if not value:
            raise ValueError(
                f"{rows.at(name.first_row, column)}: the cell is empty. --label needs a label in "
                "every row; fill it in, or remove the row."
            )
        if value not in (yes, no):
            rule = (
                "Labels are 0 and 1, unless --positive-label names the one that means yes"
                if positive is None
                else f"Labels must be {shown(positive)} (--positive-label) and one other value"
            )
            raise ValueError(
                f"{rows.at(name.first_row, column)}: the label is {shown(name.value)}. {rule}; "
                f"the column holds {listing(list(dict.fromkeys(values)))}."
            )
    return np.array([value == yes for value in values], dtype=np.float64)


def _are_booleans(rows: Staged, column: Wanted) -> bool:
    spelled = all(name.value.casefold() in _BOOLEANS for name in rows.names[column])
    return spelled and rows.sql_type(column) in (None, "BOOLEAN")


def _refuse_lookalikes(
    rows: Staged, column: Wanted, values: list[str], known: Collection[str]
) -> None:
    """Refuses a value that the policy lacks and that looks like another."""
    seen: dict[str, tuple[str, int | None]] = {appearance(v): (v, None) for v in known}
    for name, value in zip(rows.names[column], values, strict=True):
        other, row = seen.setdefault(appearance(value), (value, name.first_row))
        if other != value and value not in known:
            where = "in the policy" if row is None else rows.table.place(row)
            plain = other.casefold().split() == value.casefold().split()
            by = "case or spaces" if plain else "a full stop or the form of a character"
            raise ValueError(
                f"{rows.at(name.first_row, column)}: {shown(value)} differs from {shown(other)} "
                f"({where}) only by {by}. Spell them one way, or pass --case-sensitive if they "
                "are different groups."
            )
