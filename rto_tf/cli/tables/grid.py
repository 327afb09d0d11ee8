"""Cells under a header, as people lay them out: with a title above and empty rows between."""

import csv
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from rto_tf.cli.tables.table import Table, fold, source
from rto_tf.cli.tables.workspace import progress, text
from rto_tf.core.messages import InputError, warn

HEADER_WITHIN = 100
#: In bytes. A row must fit in one of DuckDB's buffers, and each thread holds a few.
LONGEST_ROW = 8_000_000

#: The number of a row's first line, and its cells.
Record = tuple[int, list[str]]


def header_rank(cells: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """Ranks a row as the header: by the wanted names that it holds or, with none, by its width."""
    matches = len(set(map(fold, wanted)) & set(map(fold, cells)))
    return matches, 0 if matches else sum(bool(cell.strip()) for cell in cells)


def read_csv(path: Path, delimiter: str, width: int) -> str:
    """Returns SQL for a CSV file that has a header on its first line and no ragged row."""
    columns = ", ".join(f"'c{i}': 'VARCHAR'" for i in range(width))
    return (
        f"read_csv({source(path)}, auto_detect = false, strict_mode = true, "
        f"compression = 'none', header = true, delim = {text(delimiter)}, "
        f"""quote = '"', escape = '"', columns = {{{columns}}}, """
        f"buffer_size = {LONGEST_ROW}, max_line_size = {LONGEST_ROW})"
    )


class Grid(Table):
    """A table that can be copied to a CSV file with nothing but its header and its rows."""

    header_line: int
    #: What the file's own program calls a numbered row.
    unit = "line"
    _tidied = False

    @abstractmethod
    def records(self) -> Iterator[Record]:
        """Yields what is below the header, empty rows included."""

    def place(self, row: int) -> str:
        lines = (line for line, cells in self.records() if not _is_empty(cells))
        return f"{self.unit} {next(islice(lines, row, None)):,}"

    def repair(self, problem: str) -> None:
        if self._tidied:
            raise InputError("{file} could not be read: {cause}", file=self.name, cause=problem)
        copy = self.space.folder / "tidy.csv"
        with copy.open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow(range(len(self.columns)))
            writer.writerows(self._tidy(self.records()))
        self.relation = read_csv(copy, ",", len(self.columns))
        self.irregular, self._tidied = "false", True
        if self.header_line > 1:
            warn(
                "{file}: the header is on {unit} {line}; what is above it was skipped.",
                unit=self.unit,
                file=self.name,
                line=self.header_line,
            )

    def _tidy(self, records: Iterable[Record]) -> Iterator[list[str]]:
        """Yields rows as wide as the header, without the empty ones."""
        width = len(self.columns)
        # A separator at the end of the header makes a column that rows need not have.
        named = max(i + 1 for i, name in enumerate(self.columns) if name.strip())
        empty = first_empty = 0
        with progress("Tidying", None, " rows") as bar:
            for line, cells in records:
                bar.update()
                if _is_empty(cells):
                    if len(cells) > 1:
                        empty, first_empty = empty + 1, first_empty or line
                elif len(cells) == width:
                    yield cells
                elif len(cells) >= named and _is_empty(cells[width:]):
                    yield (cells + [""] * width)[:width]
                else:
                    raise self._ragged(line, cells)
        if empty:
            warn(
                "{file}: skipped {count:,} empty row(s) (first: {unit} {line:,}).",
                unit=self.unit,
                file=self.name,
                count=empty,
                line=first_empty,
            )

    def _ragged(self, line: int, cells: list[str]) -> InputError:
        return InputError(
            "{file}, line {line:,}: {count} value(s) under a header of {width}: {cells!l}. "
            + (
                "Put quotes around any value that contains {delimiter!r}."
                if len(cells) > len(self.columns)
                else "Complete the row, or remove it if it is not data."
            ),
            file=self.name,
            line=line,
            count=len(cells),
            width=len(self.columns),
            cells=cells,
            delimiter=self.delimiter,
        )


def _is_empty(cells: list[str]) -> bool:
    return not "".join(cells).strip()
