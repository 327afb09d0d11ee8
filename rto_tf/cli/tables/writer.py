"""Writes a table again with new columns at its right, in any of the formats."""

import csv
import gzip
import io
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from rto_tf.base.files import replacing
from rto_tf.base.messages import InputError, warn
from rto_tf.cli.tables.arrow import Columns, write_added, write_parquet
from rto_tf.cli.tables.delimited import FORMULA
from rto_tf.cli.tables.json_lines import JsonLines
from rto_tf.cli.tables.parquet import Parquet
from rto_tf.cli.tables.staged import Staged
from rto_tf.cli.tables.table import Table
from rto_tf.cli.tables.workspace import source, text

_FORMATS = ("csv", "tsv", "jsonl", "ndjson", "parquet")
# A sign before a number, or a dash for "nothing", is not a formula.
_HARMLESS = r" *[+-]([0-9.,]+([eE][+-]?[0-9]+)? ?%?)? *"
_TYPES = {
    "BIGINT": r"0|-?[1-9][0-9]{0,17}",
    "DOUBLE": r"0|-?[1-9][0-9]{0,14}|-?(0|[1-9][0-9]*)(\.[0-9]+|(\.[0-9]+)?[eE][+-][0-9]{1,2})",
    "BOOLEAN": "true|false",
}


def output_format(path: Path) -> str:
    """Returns the format that a file's name asks for."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
    if suffix not in _FORMATS:
        raise InputError(
            "The name {name!r} (-o) does not say which format to write. End it in "
            ".csv, .tsv, .jsonl or .parquet, with .gz after that to compress it.",
            name=path.name,
        )
    return suffix.replace("ndjson", "jsonl")


def write(rows: Staged, added: Mapping[str, str], batches: Iterable[Columns], path: Path) -> None:
    """Writes the file of `rows` to `path`, whole or not at all.

    Args:
        rows: The table, all of whose rows and columns are kept in order.
        added: The name and the SQL type of each new column.
        batches: The new columns' values, for every row in order.
        path: Where to write; its ending chooses the format.
    """
    table, space, kind = rows.table, rows.table.space, output_format(path)
    taken = {name.strip().lower() for name in added}
    for column in table.columns:
        if column.strip().lower() in taken:
            raise InputError(
                "{file} already has a column {name!r}. Rename it, or use the file "
                "from before a policy was applied.",
                file=table.name,
                name=column,
            )
    scratch = write_added(added, batches, space)

    zipped = path.name.lower().endswith(".gz")
    with replacing(path) as partial:
        plain = space.folder / "output" if zipped else partial.resolve()
        if kind == "parquet":
            columns = {} if isinstance(table, Parquet) else _typed(table)
            write_parquet(rows, columns, scratch, plain)
        else:
            _write_text(rows, added, scratch, kind, plain)
        if zipped:
            with (
                plain.open("rb") as content,
                partial.open("wb") as stream,
                gzip.GzipFile(path.name, "wb", 3, stream, mtime=0) as zipper,
            ):
                shutil.copyfileobj(content, zipper)
    if kind in ("csv", "tsv") and (guarded := space.one("SELECT nextval('guarded') - 1")[0]):
        warn(
            "{file}: {count:,} cell(s) that a spreadsheet would run as a formula were given "
            "a leading apostrophe. JSON Lines and Parquet keep such text as it is.",
            file=path,
            count=guarded,
        )


def _write_text(
    rows: Staged, added: Mapping[str, str], scratch: Path, kind: str, path: Path
) -> None:
    table = rows.table
    # DuckDB reads two files side by side, but would first hold one whole to join it to a query.
    new = f"read_parquet({source(scratch)}) AS added({', '.join(_fields(added))})"
    relation = f"{table.relation} POSITIONAL JOIN {new}"
    if kind == "jsonl":
        select, options = _json_lines(table, added)
    else:
        delimiter = "\t" if kind == "tsv" else ";" if table.delimiter == ";" else ","
        select, relation, options = _delimited(rows, relation, added, delimiter)
    table.space.run(
        f"COPY (SELECT {select} FROM {relation}) "
        f"TO {text(str(path))} ({options}, USE_TMP_FILE false)",
        "Writing",
    )
    if isinstance(table, Parquet) and table.rounded:
        warn(
            "{file}: the long decimals in {columns!l} were written as floats, to about 16 digits. "
            "Write Parquet to keep them whole.",
            file=table.name,
            columns=table.rounded,
        )


def _fields(added: Mapping[str, str]) -> list[str]:
    """Returns what a query calls the new columns, whose names may be any text."""
    return [f"a{i}" for i in range(len(added))]


def _delimited(
    rows: Staged, relation: str, added: Mapping[str, str], delimiter: str
) -> tuple[str, str, str]:
    """Returns what to select, from what, and the options of the copy."""
    table = rows.table
    # The sequence counts the guarded cells without one more pass over the file.
    table.space.database.execute("CREATE SEQUENCE guarded")
    # For a wide table, one guard over a list is far quicker to plan than one for each column.
    texts = ", ".join(f"{table.value(i)}::VARCHAR" for i in range(len(table.columns)))
    row = f"list_transform([{texts}], lambda cell: {_guarded('cell')})"
    relation = f"(SELECT {row} AS cells, {', '.join(_fields(added))} FROM {relation})"
    cells = [f"cells[{i + 1}]" for i in range(len(table.columns))]
    for name, sql_type in zip(_fields(added), added.values(), strict=True):
        if sql_type == "DOUBLE" and rows.decimal == ",":
            cells.append(f"replace({name}::VARCHAR, '.', ',')")
        else:
            cells.append(_guarded(name) if sql_type == "VARCHAR" else name)

    # DuckDB would rename a column that is unnamed or repeats another, so the header is ours.
    names = [f"'{name}" if re.match(FORMULA, name) else name for name in (*table.columns, *added)]
    header = io.StringIO()
    csv.writer(header, delimiter=delimiter).writerow(names)
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
    prefix = "\ufeff" * table.from_spreadsheet + header.getvalue().removesuffix("\r\n")
    prefix, suffix = prefix + "\n" * bool(rows.count), "\n"
    return (
        ", ".join(cells),
        relation,
        (
            f"FORMAT csv, COMPRESSION none, HEADER false, DELIMITER {text(delimiter)}, "
            f"PREFIX {text(prefix)}, SUFFIX {text(suffix)}"
        ),
    )


def _guarded(cell: str) -> str:
    """Returns SQL for a text, with an apostrophe before it if a spreadsheet would run it."""
    return (
        f"CASE WHEN {cell} IS NULL OR ascii({cell}) BETWEEN 48 AND 57 THEN {cell} "
        f"WHEN ascii({cell}) > 64 THEN {cell} "
        f"WHEN NOT regexp_matches({cell}, {text(f'^(?:{FORMULA})')}) THEN {cell} "
        f"WHEN regexp_full_match({cell}, {text(_HARMLESS)}) THEN {cell} "
        f"WHEN nextval('guarded') > 0 THEN '''' || {cell} END"
    )


def _json_lines(table: Table, added: Mapping[str, str]) -> tuple[str, str]:
    members = [f"{text(name)}, {field}" for name, field in zip(added, _fields(added), strict=True)]
    if isinstance(table, JsonLines):
        # Each object keeps its own text, so no number is rounded and no key is moved.
        kept = "json::VARCHAR"
        if table.is_array:
            kept = rf"regexp_replace({kept}, '[\r\n]\s*', '', 'g')"
        kept = f"rtrim(({kept})[:-2], ', ')"
        line = f"{kept} || ',' || substr(json_object({', '.join(members)})::VARCHAR, 2)"
    else:
        members = [f"{text(name)}, {value}" for name, value in _typed(table).items()] + members
        line = f"json_object({', '.join(members)})::VARCHAR"
    return line, "FORMAT csv, COMPRESSION none, HEADER false, QUOTE '', ESCAPE ''"


def _typed(table: Table) -> dict[str, str]:
    """Returns SQL for each column, as numbers or booleans only where every cell is plainly one.

    A name that is empty or repeated gets the column's number.
    """
    values = [table.value(i) for i in range(len(table.columns))]
    if not isinstance(table, Parquet):
        tests = (
            "CASE "
            + " ".join(
                f"WHEN bool_and(regexp_full_match({table.literal(i)}, '{pattern}')) THEN '{name}'"
                for name, pattern in _TYPES.items()
            )
            + " ELSE 'VARCHAR' END"
            for i in range(len(values))
        )
        query = f"CREATE TABLE types AS SELECT {', '.join(tests)} FROM {table.relation}"
        table.space.run(query, "Finding types")
        values = [f"{v}::{t}" for v, t in zip(values, table.space.one("FROM types"), strict=True)]
    typed: dict[str, str] = {}
    for number, (name, value) in enumerate(zip(table.columns, values, strict=True), 1):
        while not name or name in typed:
            name = f"{name or 'column'}_{number}"
        typed[name] = value
    return typed
