"""The sheet of a workbook that holds a table, copied to a CSV file for DuckDB."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import click

from rto_tf.base.messages import InputError, listing, shown
from rto_tf.cli.tables.delimited import HEADER_WITHIN, header_rank, read_csv, warn_of_skipped
from rto_tf.cli.tables.sheets import Row, Sheet, sheets_of
from rto_tf.cli.tables.table import Table, fold
from rto_tf.cli.tables.workspace import Workspace


class _Candidate(NamedTuple):
    """A sheet, the row of it that is most like a header, and the rows below that."""

    rank: tuple[int, int]
    sheet: Sheet
    header: Row
    rows: Iterator[Row]


class Worksheet(Table):
    """The sheet called `sheet` or, if none is named, the one that has the `wanted` columns."""

    from_spreadsheet = True
    no_value = "the cell is empty, or holds an error or a formula with no saved result"

    def __init__(
        self, name: Path, path: Path, wanted: Sequence[str], space: Workspace, sheet: str | None
    ) -> None:
        _, chosen, header, rows = _choose(name, path, wanted, sheet)
        super().__init__(f"{name}, sheet {shown(chosen.name)}", space)
        # The copy has only the columns in use, in the order in which they turn up.
        used, self._numbers = dict.fromkeys(header.cells), []
        with (space.folder / "tidy").open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow(["header"])
            for number, cells in _filled(name, rows, chosen):
                used.update(dict.fromkeys(cells))
                writer.writerow([cells.get(column) for column in used])
                self._numbers.append(number)
        order = sorted((column, place) for place, column in enumerate(used))
        self.columns = [header.cells.get(column, "").removeprefix("'") for column, _ in order]
        select = ", ".join(f"c{place} AS c{i}" for i, (_, place) in enumerate(order))
        copy = read_csv(space.folder / "tidy", ",", len(used), is_ragged=True)
        self.relation = f"(SELECT {select} FROM {copy})"
        filled = set(self._numbers)
        empty = [n for n in range(header.number + 1, max(filled, default=0)) if n not in filled]
        warn_of_skipped(self.name, "row", header.number, empty)

    def value(self, column: int) -> str:
        return f"if({self.is_text(column)}, c{column}[2:], c{column})"

    def text(self, column: int) -> str:
        return f"if(starts_with(c{column}, '#'), NULL, {self.value(column)})"

    def is_text(self, column: int) -> str:
        return f"starts_with(c{column}, '''')"

    def is_local(self, column: int) -> str:
        return self.is_text(column)

    def place(self, row: int) -> str:
        return f"row {self._numbers[row]:,}"


def _filled(name: Path, rows: Iterator[Row], sheet: Sheet) -> Iterator[Row]:
    """Yields rows in which a cell that is merged downwards has its value in each row."""
    carried: dict[int, tuple[str, int]] = {}
    with _explained(name):
        for number, cells in rows:
            for column, cell in cells.items():
                if last := sheet.merged.get((number, column)):
                    carried[column] = cell, last
            shared = {column: cell for column, (cell, last) in carried.items() if last >= number}
            yield Row(number, cells | shared)


def _choose(name: Path, path: Path, wanted: Sequence[str], sheet: str | None) -> _Candidate:
    with _explained(name):
        every = sheets_of(path)
        if sheet is None:
            sheets = [s for s in every if s.is_visible]
        else:
            sheets = [s for s in every if s.name == sheet]
            sheets = sheets or [s for s in every if fold(s.name) == fold(sheet)]
        found = [candidate for each in sheets if (candidate := _candidate(each, wanted))]
    if not found:
        raise InputError(
            "{file} has no {which} with anything in it. Its sheets are {sheets!L}; name one "
            "with {@sheet}.",
            file=name,
            which="visible sheet" if sheet is None else f"sheet {shown(sheet)}",
            sheets=[s.name for s in every],
        )
    complete = [c.sheet.name for c in found if c.rank[0] == len(set(map(fold, wanted)))]
    if len(complete) > 1:
        raise InputError(
            "{file} has the columns {columns!l} in several sheets: {sheets!L}. Name one with "
            "{@sheet}.",
            file=name,
            columns=wanted,
            sheets=complete,
        )
    best = max(found, key=lambda candidate: candidate.rank)
    if others := [c.sheet.name for c in found if c is not best]:
        click.echo(
            f"Note: reading the sheet {shown(best.sheet.name)} of {name}, and not "
            f"{listing(others)}. --sheet names another.",
            err=True,
        )
    return best


def _candidate(sheet: Sheet, wanted: Sequence[str]) -> _Candidate | None:
    rows = (
        Row(number, {column: cell for column, cell in cells.items() if cell})
        for number, cells in sheet.rows
        if any(cells.values())
    )
    top = list(islice(rows, HEADER_WITHIN))
    if not top:
        return None
    ranks = [header_rank([c.removeprefix("'") for c in row.cells.values()], wanted) for row in top]
    best = ranks.index(max(ranks))
    return _Candidate(ranks[best], sheet, top[best], chain(top[best + 1 :], rows))


@contextmanager
def _explained(name: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # What damage raises depends on where it lies.
        raise InputError(
            "{file} could not be read as an Excel workbook ({cause}). If it is one, save it again "
            "as a plain .xlsx with no password; if it is a zip archive, unpack it first.",
            file=name,
            cause=str(error).rstrip("."),
        ) from None
