"""The sheets of .xlsx, .xls and .ods workbooks, as the cells that are in use.

A cell comes as it would be typed: text after an apostrophe, and an error such as #N/A without.
"""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import openpyxl
import xlrd
from openpyxl.styles.numbers import is_timedelta_format
from openpyxl.utils import datetime as dates
from openpyxl.utils import escape, range_boundaries

from rto_tf.data.values import LARGEST_WHOLE_FLOAT


class Row(NamedTuple):
    """A row's number, and its cells by column."""

    number: int
    cells: dict[int, str]


class Sheet(NamedTuple):
    """`merged` has the last row of each cell, by its row and column, that is merged with others."""

    name: str
    is_visible: bool
    rows: Iterator[Row]
    merged: dict[tuple[int, int], int]


def sheets_of(path: Path) -> list[Sheet]:
    """Returns the worksheets of a workbook. Their rows are read as they are asked for."""
    content = io.BytesIO(path.read_bytes())
    if not content.getvalue().startswith(b"PK"):
        return list(_xls(content))
    archive = zipfile.ZipFile(content)
    return list(_ods(archive) if "content.xml" in archive.namelist() else _xlsx(content))


def _xlsx(content: io.BytesIO) -> Iterator[Sheet]:
    def cell(found: Any) -> str:
        if found.data_type == "s":
            return _typed(escape.unescape(found.value))
        return found.value if found.data_type == "e" else _typed(found.value, found.number_format)

    for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
        sheet.reset_dimensions()  # Or every row would be filled out to the size that it claims.
        rows = (
            Row(number, {c.column: cell(c) for c in cells if c.value is not None})
            for number, cells in enumerate(sheet.iter_rows(), 1)
        )
        # openpyxl lists merged cells only for a sheet that it holds whole.
        ranges = re.findall(rb'mergeCell ref="(\w+:\w+)"', sheet._get_source().read())
        corners = (range_boundaries(cells.decode()) for cells in ranges)
        merged = {(top, left): bottom for left, top, _, bottom in corners}
        yield Sheet(sheet.title, sheet.sheet_state == "visible", rows, merged)


def _xls(content: io.BytesIO) -> Iterator[Sheet]:
    book = xlrd.open_workbook(
        file_contents=content.read(), formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )

    def cell(found: Any) -> str:
        value, form = found.value, book.format_map[book.xf_list[found.xf_index].format_key]
        if found.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[value]
        if found.ctype == xlrd.XL_CELL_DATE:
            epoch = dates.MAC_EPOCH if book.datemode else dates.WINDOWS_EPOCH
            value = dates.from_excel(value, epoch, is_timedelta_format(form.format_str))
        return _typed(
            bool(value) if found.ctype == xlrd.XL_CELL_BOOLEAN else value, form.format_str
        )

    for sheet in book.sheets():
        rows = (
            Row(number, {column: cell(c) for column, c in enumerate(cells) if c.value != ""})
            for number, cells in enumerate(sheet.get_rows(), 1)
        )
        merged = {(top + 1, left): bottom for top, bottom, left, _ in sheet.merged_cells}
        yield Sheet(sheet.name, not sheet.visibility, rows, merged)


def _ods(archive: zipfile.ZipFile) -> Iterator[Sheet]:
    """Reads the XML itself, since the libraries for it fill a grid or hide what a cell shows."""

    def of(element: ElementTree.Element) -> dict[str, str]:
        return {name.rpartition("}")[2]: value for name, value in element.items()}

    def cell(element: ElementTree.Element) -> str:
        facts = of(element)
        for space in element.iterfind(".//{*}s"):
            space.text = " " * int(of(space).get("c", 1))
        shown = "\n".join("".join(line.itertext()) for line in element.iterfind("{*}p"))
        if facts.get("value-type") == "error":
            return shown if shown.startswith("#") else f"#{shown}"
        if "date-value" in facts:
            return facts["date-value"].replace("T", " ")
        if "value" in facts and not re.fullmatch(r"0\d[\d -]*|\d+(-\d+)+", shown):
            return _typed(float(facts["value"]))
        return facts.get("boolean-value") or _typed(shown)

    def rows(table: ElementTree.Element, merged: dict[tuple[int, int], int]) -> Iterator[Row]:
        number = 1
        for row in table.iterfind(".//{*}table-row"):
            column, cells = 0, {}
            for element in row:
                width = int(of(element).get("number-columns-repeated", 1))
                if typed := cell(element):
                    cells.update(dict.fromkeys(range(column, column + width), typed))
                if span := of(element).get("number-rows-spanned"):
                    merged[number, column] = number + int(span) - 1
                column += width
            height = int(of(row).get("number-rows-repeated", 1))
            yield from (Row(number + i, cells) for i in range(height if cells else 0))
            number += height

    root = ElementTree.fromstring(archive.read("content.xml"))
    styles = root.iterfind(".//{*}style")
    hidden = {of(s)["name"] for s in styles if any(of(p).get("display") == "false" for p in s)}
    for table in root.iterfind(".//{*}spreadsheet/{*}table"):
        facts, merged = of(table), dict[tuple[int, int], int]()
        yield Sheet(
            facts["name"], facts.get("style-name") not in hidden, rows(table, merged), merged
        )


def _typed(value: Any, number_format: str = "") -> str:
    if isinstance(value, str):
        return f"'{value}" if value.strip() else ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float) and value % 1 == 0 and abs(value) <= LARGEST_WHOLE_FLOAT:
        return _padded(int(value), number_format)
    if isinstance(value, datetime.timedelta):  # In hours, as a spreadsheet shows and reads it.
        days = datetime.timedelta(abs(value).days)
        hours, rest = str(abs(value) - days).split(":", 1)
        return f"{'-' * (value.days < 0)}{days.days * 24 + int(hours)}:{rest}"
    return str(value).removesuffix(" 00:00:00")


def _padded(number: int, number_format: str) -> str:
    """Returns a number, or the text that it shows under a format for ids, such as 000-00-0000."""
    if "00" not in number_format or number < 0:
        return str(number)
    parts = re.findall(r'"[^"]*"|\\.|.', re.sub(r"^\[\$-\w+\]", "", number_format))
    if any(len(part) == 1 and part not in "0-/() " for part in parts) or "0" not in parts:
        return str(number)
    digits = str(number).zfill(parts.count("0"))
    extra = len(digits) - parts.count("0")  # The first place takes the digits that are over.
    places = iter([digits[: extra + 1], *digits[extra + 1 :]])
    shown = "".join(next(places) if part == "0" else part.strip('"\\') for part in parts)
    return shown if shown == str(number) else f"'{shown}"
