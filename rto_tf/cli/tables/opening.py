"""Tells a file's format by its content."""

from collections.abc import Sequence
from pathlib import Path

from rto_tf.cli.tables.delimited import Delimited
from rto_tf.cli.tables.json_lines import JsonLines, looks_like_json
from rto_tf.cli.tables.parquet import Parquet
from rto_tf.cli.tables.table import Table
from rto_tf.cli.tables.unpack import as_utf8, head, unpack
from rto_tf.cli.tables.workbook import Worksheet
from rto_tf.cli.tables.workspace import Workspace
from rto_tf.core.messages import warn

# A zip archive, which .xlsx, .xlsb and .ods are, and the container of .xls.
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def open_table(
    name: Path,
    wanted: Sequence[str],
    space: Workspace,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Returns the table in a file. The `wanted` columns show which row is its header."""
    path = unpack(name, space.folder)
    if head(path).startswith(_WORKBOOKS):
        return Worksheet(name, path, wanted, space, sheet)
    if sheet is not None:
        warn("{file} is not a workbook, so {@sheet} was not used for it.", file=name)
    if head(path).startswith(b"PAR1\x15"):
        return Parquet(name, path, space)
    plain = as_utf8(path, name, encoding, space.folder)
    if looks_like_json(name, plain):
        return JsonLines(name, plain, space)
    table = Delimited(name, plain, wanted, space)
    table.from_spreadsheet = plain != path
    return table
