"""CSV and TSV. DuckDB reads a regular file in place; any other is first rewritten as one."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from rto_tf.cli.tables.table import Table, fold, source
from rto_tf.cli.tables.unpack import Unpacked
from rto_tf.cli.tables.workspace import Workspace, progress, text
from rto_tf.core.messages import warn

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100
_QUOTED = re.compile(r'["\r\n]')
_SPACES_AFTER_QUOTE = re.compile(r'"[ \xa0]+(?=[,;\t|\r\n]|$)')

#: The start of a text that a spreadsheet would run as a formula.
FORMULA = r"[\t\r]|\s*[=+@-]"

Record = tuple[int, list[str]]


@dataclass(frozen=True)
class _Header:
    line: int
    delimiter: str
    names: list[str]


class Delimited(Table):
    """A text table, whose header is the first line that holds the `wanted` columns."""

    def __init__(self, name: Path, file: Unpacked, wanted: Sequence[str], space: Workspace) -> None:
        super().__init__(name, space)
        self._path = file.path
        self._rewritten = False
        with self._path.open(encoding="utf-8", newline="") as stream:
            head = list(islice(stream, _HEADER_WITHIN))
        self._header = _find_header(head, wanted, name)
        self.columns = self._header.names
        self.delimiter = self._header.delimiter
        self.recoded = file.recoded
        self.relation = self._relation(self._path, self.delimiter)
        cells = ", ".join(f"c{i}" for i in range(len(self.columns)))
        self.irregular = (
            "CASE WHEN ascii(c0) BETWEEN 33 AND 126 THEN false "
            rf"ELSE regexp_full_match(concat({cells}), '[\s\pZ]*') END"
        )
        # DuckDB keeps the quotes of a value that follows several spaces.
        if self._header.line > 1 or any(f"{self.delimiter}  " in line for line in head):
            self.irregular = "true"

    def text(self, column: int) -> str:
        # Takes off the apostrophe with which the writer keeps a formula as text.
        cell, guarded = f"c{column}", text(f"^'(?:{FORMULA})")
        return (
            f"CASE WHEN starts_with({cell}, '''') THEN "
            f"if(regexp_matches({cell}, {guarded}), {cell}[2:], {cell}) ELSE {cell} END"
        )

    def place(self, row: int) -> str:
        with self._records() as records:
            lines = (line for line, cells in records if not _is_empty(cells))
            return f"line {next(islice(lines, row, None)):,}"

    def repair(self, problem: str) -> None:
        if self._rewritten:
            raise ValueError(f"{self.name} could not be read: {problem}")
        copy = self.space.folder / "regular.csv"
        with self._records() as records, copy.open("w", encoding="utf-8", newline="") as stream:
            header = [f"c{i}" for i in range(len(self.columns))]
            for cells in chain([header], self._regular(records)):
                stream.write(csv_line(cells, ",") + "\n")
        self.relation = self._relation(copy, ",")
        self.irregular = "false"
        self._rewritten = True
        if self._header.line > 1:
            warn(
                f"{self.name}: the header is on line {self._header.line}; "
                "what is above it was skipped."
            )

    def _relation(self, path: Path, delimiter: str) -> str:
        columns = ", ".join(f"'c{i}': 'VARCHAR'" for i in range(len(self.columns)))
        return (
            f"read_csv({source(path)}, auto_detect = false, strict_mode = true, "
            f"compression = 'none', header = true, delim = {text(delimiter)}, "
            f"""quote = '"', escape = '"', buffer_size = 8000000, columns = {{{columns}}})"""
        )

    @contextmanager
    def _records(self) -> Iterator[Iterator[Record]]:
        """Opens the records below the header."""
        with self._path.open(encoding="utf-8", newline="") as stream:
            lines = islice(stream, self._header.line - 1, None)
            records = _parse(lines, self._header.delimiter, self._header.line, self.name)
            yield islice(records, 1, None)

    def _regular(self, records: Iterable[Record]) -> Iterator[list[str]]:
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
                    raise ValueError(self._ragged(line, cells))
        if empty:
            warn(f"{self.name}: skipped {empty:,} empty row(s) (first: line {first_empty:,}).")

    def _ragged(self, line: int, cells: list[str]) -> str:
        remedy = (
            f"Put quotes around any value that contains {self.delimiter!r}."
            if len(cells) > len(self.columns)
            else "Complete the row, or remove it if it is not data."
        )
        return (
            f"{self.name}, line {line:,}: {len(cells)} value(s) under a header of "
            f"{len(self.columns)}: {self._header.delimiter.join(cells)[:80]!r}. {remedy}"
        )


def csv_line(cells: Sequence[str], delimiter: str) -> str:
    """Returns a record as a line. On Python 3.10 `csv.writer` would fail on a NUL character."""
    return delimiter.join(
        '"' + cell.replace('"', '""') + '"' if delimiter in cell or _QUOTED.search(cell) else cell
        for cell in cells
    )


def _is_empty(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _parse(lines: Iterator[str], delimiter: str, start: int, name: Path) -> Iterator[Record]:
    """Yields each record with the number of its first line."""
    csv.field_size_limit(2_000_000)  # DuckDB's limit on a line.
    number = start
    for line in lines:
        if '"' not in line:
            yield number, line.rstrip("\r\n").split(delimiter)
            number += 1
            continue
        # Strict, since a lenient parser lets one stray quote swallow the rows after it.
        for attempt in (chain([line], lines), [_SPACES_AFTER_QUOTE.sub('"', line)]):
            reader = csv.reader(attempt, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                cells = next(reader)
                break
            except csv.Error:
                if reader.line_num > 1 or isinstance(attempt, list):
                    raise ValueError(
                        f"{name}, line {number:,}: a quote opens a value but does not close it: "
                        f"{line.strip()[:80]!r}. Close it, and double any quote inside the value."
                    ) from None
        yield number, cells
        number += reader.line_num


def _find_header(head: list[str], wanted: Sequence[str], name: Path) -> _Header:
    """Returns the line with the most wanted names; failing any, the first of the widest."""
    names = {fold(column) for column in wanted}
    best, best_rank = None, (0, 0)
    for i in range(len(head)):
        for delimiter in _DELIMITERS:
            try:
                _, cells = next(_parse(iter(head[i:]), delimiter, 1, name))
            except ValueError:
                continue
            matches = len(names & {fold(cell) for cell in cells})
            rank = (matches, 0 if matches else sum(bool(cell.strip()) for cell in cells))
            if rank > best_rank:
                best, best_rank = _Header(i + 1, delimiter, cells), rank
        if best_rank[0] == len(names):
            break
    if best is None:
        raise ValueError(f"{name} is empty: it has no header and no rows.")
    return best
