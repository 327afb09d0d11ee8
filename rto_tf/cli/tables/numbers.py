"""Numbers as people write them. All explain themselves except those like 1,234 and 1.234."""

import re
from enum import IntEnum

from rto_tf.cli.tables.table import Table
from rto_tf.cli.tables.workspace import text, trimmed

_LEAD = r"[+-]?[1-9]\d{0,2}"
_SPACE = r"\pZ'’"


class Mark(IntEnum):
    """What a number shows of the file's decimal mark."""

    NONE = 0
    POINT = 1
    COMMA = 2
    EITHER_POINT = 3
    EITHER_COMMA = 4


def is_real(sql_type: str | None) -> bool:
    """Says whether a declared type holds numbers that may have a fraction."""
    return re.fullmatch(r"FLOAT|DOUBLE|DECIMAL\([\d, ]+\)", sql_type or "") is not None


def number_sql(table: Table, column: int, name: str, decimal: str | None) -> list[str]:
    """Returns three layers of SQL select lists, each of which reads the one before.

    The last gives `name` (NULL where the cell is no number), `name_mark`, and `name_text`, the
    cell itself where a message may have to quote it.
    """
    cell, plain, mark = f"{name}_cell", f"{name}_plain", f"{name}_mark"

    def like(pattern: str) -> str:
        return f"regexp_full_match({cell}, {text(pattern)})"

    def without(characters: str) -> str:
        bare = f"regexp_replace({cell}, {text(f'[{characters}]')}, '', 'g')"
        return f"try_cast(replace({bare}, ',', '.') AS DOUBLE)"

    if is_real(table.sql_type(column)):
        return [
            f"{table.value(column)}::DOUBLE AS {plain}",
            f"0 AS {mark}",
            f"{plain} AS {name}, {mark}::TINYINT AS {mark}, "
            f"if(isfinite({plain}), NULL, {plain}::VARCHAR) AS {name}_text",
        ]

    # In a format with types, a point is a decimal point whatever the country.
    either_point = like(_LEAD + r"\.\d{3}") if table.delimiter else "false"
    either_comma = like(_LEAD + r",\d{3}")
    spaced = like(rf"{_LEAD}([{_SPACE}]\d{{3}})+")
    comma = like(rf"([+-]?\d*|{_LEAD}([.{_SPACE}]\d{{3}})+)(,\d+)?([eE][+-]?\d+)?")
    point = like(rf"{_LEAD}([,{_SPACE}]\d{{3}})+(\.\d+)?")
    comma_decimal = [Mark.COMMA, Mark.EITHER_COMMA] if decimal != "." else [Mark.COMMA]
    if decimal == ",":
        comma_decimal.append(Mark.EITHER_POINT)
    return [
        f"replace({trimmed(table.text(column))}, '−', '-') AS {cell}, "
        f"if(contains({cell}, '_'), NULL, try_cast({cell} AS DOUBLE)) AS {plain}",
        f"""CASE WHEN {plain} IS NOT NULL THEN
                 CASE WHEN NOT contains({cell}, '.') THEN {Mark.NONE:d}
                      WHEN strlen({cell}) > 8 THEN {Mark.POINT:d}
                      WHEN {either_point} THEN {Mark.EITHER_POINT:d}
                      ELSE {Mark.POINT:d} END
            WHEN {either_comma} THEN {Mark.EITHER_COMMA:d}
            WHEN {spaced} THEN {Mark.NONE:d}
            WHEN {comma} THEN {Mark.COMMA:d}
            WHEN {point} THEN {Mark.POINT:d} END AS {mark}""",
        f"""CASE WHEN {mark} IN ({", ".join(f"{m:d}" for m in comma_decimal)})
                 THEN {without("." + _SPACE)}
            WHEN {plain} IS NOT NULL THEN {plain}
            WHEN {mark} IS NOT NULL THEN {without("," + _SPACE)} END AS {name},
            {mark}::TINYINT AS {mark},
            if(isfinite({name}) AND {mark} < {Mark.EITHER_POINT:d}, NULL, {cell}) AS {name}_text""",
    ]


def undecided(marks: set[Mark], delimiter: str | None) -> Mark | None:
    """Returns the kind of number, if there is one, that the file's other numbers do not settle."""
    points, commas = Mark.POINT in marks, Mark.COMMA in marks
    if Mark.EITHER_COMMA in marks and (points or not commas):
        return Mark.EITHER_COMMA
    # Semicolons are what a spreadsheet writes in the countries that use a decimal comma.
    if Mark.EITHER_POINT in marks and (commas or (delimiter == ";" and not points)):
        return Mark.EITHER_POINT
    return None
