"""Numbers as people write them.

DuckDB casts each cell twice, once for each decimal mark. Nearly every cell has one reading. One
that has two, such as 1,234, needs the file's other numbers or --decimal to settle it.
"""

import re
from enum import IntEnum

from rto_tf.cli.tables.table import Table
from rto_tf.cli.tables.workspace import text, trimmed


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
    """Returns three layers of SQL select lists, each of which reads all before it.

    The last gives `name` (NULL where the cell is no number), `name_mark`, and `name_text`, the
    cell itself where a message may have to quote it.
    """
    parts = ("cell", "bare", "plain", "point", "comma")
    cell, bare, plain, point, comma = (f"{name}_{part}" for part in parts)
    if is_real(table.sql_type(column)):
        return [
            f"{table.value(column)}::DOUBLE AS {name}",
            f"0 AS {name}_mark",
            f"{name}, {name}_mark, if(isfinite({name}), NULL, {name}::VARCHAR) AS {name}_text",
        ]
    # Of the numbers that a program writes, only those like 1.234 have a second reading.
    percent, has_comma = f"suffix({cell}, '%')", f"contains({cell}, ',')"
    short = f"strlen({cell}) <= 8 AND {cell}[-4] = '.'"
    twofold = f"({short} OR {percent}) AND {table.is_local(column)}"
    by_comma = {",": "true", ".": "false", None: has_comma}[decimal]
    # 3.2e-2 is the float nearest to 0.032, which 3.2 / 100 need not be.
    scaled = rf"regexp_replace({cell}, '\pZ*%$', 'e-2')"
    return [
        f"replace({trimmed(table.text(column))}, '−', '-') AS {cell}, "
        f"if({percent}, {scaled}, {cell}) AS {bare}, "
        f"if(contains({cell}, '_'), NULL, try_cast({bare} AS DOUBLE)) AS {plain}",
        f"coalesce({plain}, {_cast(bare, '.', ',')}) AS {point}, "
        f"if({plain} IS NULL OR {twofold}, {_cast(bare, ',', '.')}, NULL) AS {comma}",
        f"""if({by_comma}, coalesce({comma}, {point}), coalesce({point}, {comma})) AS {name},
        CASE WHEN {comma} IS NULL THEN if(contains({cell}, '.') OR {has_comma}, {Mark.POINT:d}, 0)
             WHEN {point} IS NULL THEN {Mark.COMMA:d}
             WHEN {point} = {comma} THEN {Mark.NONE:d}
             ELSE if({has_comma}, {Mark.EITHER_COMMA:d}, {Mark.EITHER_POINT:d})
        END::TINYINT AS {name}_mark,
        if(isfinite({name}) AND {name}_mark <= {Mark.COMMA:d}, NULL, {cell}) AS {name}_text""",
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


def _cast(cell: str, decimal: str, thousands: str) -> str:
    """Returns SQL for a cell's number under these marks, or NULL if it does not follow them."""
    # DuckDB's own `thousands` option drops the mark wherever it stands, and takes 0,5 for 5.
    spaces = r"[\pZ'’]"
    grouped = rf"[1-9]\d{{0,2}}(([{thousands}]\d{{3}})+|({spaces}\d{{3}})+)"
    pattern = rf"[+-]?(\d*|{grouped})([{decimal}]\d+)?([eE][+-]?\d+)?"
    bare = f"regexp_replace({cell}, {text(f'[{thousands}]|{spaces}')}, '', 'g')"
    number = f"try_cast(replace({bare}, ',', '.') AS DOUBLE)"
    return f"if(regexp_full_match({cell}, {text(pattern)}), {number}, NULL)"
