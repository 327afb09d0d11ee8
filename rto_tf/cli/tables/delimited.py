"""CSV and TSV. DuckDB reads every value; Python's `csv` only finds the header and counts lines."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from rto_tf.base.messages import InputError, warn
from rto_tf.cli.tables.table import InputTable, TextFile, fold
from rto_tf.cli.tables.workspace import BLANK, Workspace, source, text

#: The start of a text that a spreadsheet would run as a formula.
FORMULA = r"[\t\r]|\s*[=+@-]"
HEADER_WITHIN = 100
# In bytes. A row must fit in one of DuckDB's buffers, and each thread holds a few.
_LONGEST_ROW = 8_000_000

#: The number of a row's first line, and its cells.
Record = tuple[int, list[str]]


def header_rank(cells: Sequence[str], wanted: Collection[str]) -> tuple[int, int]:
    """Ranks a row as the header: by the wanted names that it holds or, with none, by its width."""
    matches = len(set(map(fold, wanted)) & set(map(fold, cells)))
    return matches, 0 if matches else sum(bool(cell.strip()) for cell in cells)


def read_csv(path: Path, delimiter: str, width: int, is_ragged: bool = False) -> str:
    """Returns SQL for a CSV file that has a header on its first line."""
    options = "null_padding = true, parallel = false," if is_ragged else ""
    columns = ", ".join(f"'c{i}': 'VARCHAR'" for i in range(width))
    return (
        f"read_csv({source(path)}, auto_detect = false, strict_mode = true, {options} "
        f"compression = 'none', header = true, delim = {text(delimiter)}, "
        f"""quote = '"', escape = '"', columns = {{{columns}}}, """
        f"buffer_size = {_LONGEST_ROW}, max_line_size = {_LONGEST_ROW})"
    )


def warn_of_skipped(
    name: Path | str, unit: str, header: int = 1, empty: Sequence[int] = ()
) -> None:
    """Says that a title, or these empty rows, were left out."""
    if header > 1:
        template = "{file}: the header is on {unit} {line}; what is above it was skipped."
        warn(template, file=name, unit=unit, line=header)
    if empty:
        template = "{file}: skipped {count:,} empty row(s) (first: {unit} {line:,})."
        warn(template, file=name, unit=unit, count=len(empty), line=empty[0])


class Delimited(InputTable):
    """A text table, whose header is the first line that holds the `wanted` columns."""

    delimiter: str
    is_tidy = False

    def __init__(self, file: TextFile, wanted: Sequence[str], space: Workspace) -> None:
        super().__init__(file.name, space)
        self._file = file
        self.from_spreadsheet = not file.is_plain()
        top = [line for _, line in islice(file.lines(), HEADER_WITHIN)]
        headers = (
            (*next(self._split(top[i:], i + 1, delimiter)), delimiter)
            for i in range(len(top))
            for delimiter in ",;\t|"
        )
        best = max(headers, key=lambda header: header_rank(header[1], wanted))
        self._header_line, self.columns, self.delimiter = best
        # Spaces around a quoted value, of which DuckDB takes at most one before it.
        other = f"[^{self.delimiter}\n]"
        self._padding = re.compile(rf'(?<!{other}) *("(?:[^"]|"")*")[ \xa0]*(?!{other})')
        is_padded = any('  "' in line for line in top)
        is_in_place = self._header_line == 1 and file.is_plain(bom=True) and not is_padded
        path = file.path if is_in_place else space.copy(self._lines())
        self.relation = read_csv(path, self.delimiter, len(self.columns))
        warn_of_skipped(self.name, "line", header=self._header_line)

    def text(self, column: int) -> str:
        # Takes off the apostrophe with which the writer keeps a formula as text.
        cell = f"c{column}"
        guarded = text(f"^'({FORMULA})")
        return rf"if(prefix({cell}, ''''), regexp_replace({cell}, {guarded}, '\1'), {cell})"

    def place(self, row: int) -> str:
        lines = (line for line, cells in self._records() if "".join(cells).strip())
        return f"line {next(islice(lines, row, None)):,}"

    def tidy(self) -> None:
        super().tidy()
        width = len(self.columns)
        empty = []
        # A separator at the end of the header makes a column that rows need not have.
        named = max((i + 1 for i, name in enumerate(self.columns) if name.strip()), default=0)
        for line, cells in self._records():
            if not "".join(cells).strip():
                if len(cells) > 1:
                    empty.append(line)
            elif len(cells) < named or any(cells[width:]):
                raise InputError(
                    "{file}, line {line:,}: {count} value(s) under a header of {width}: {cells!l}. "
                    "Complete the row or remove it, and put quotes around any value that contains "
                    "{delimiter!r}.",
                    file=self.name,
                    count=len(cells),
                    delimiter=self.delimiter,
                )
        copy = self.space.copy(self._lines())
        rows = read_csv(copy, self.delimiter, width, is_ragged=True)
        every = ", ".join(map(self.value, range(width)))
        self.relation = f"(FROM {rows} WHERE NOT regexp_full_match(concat({every}), {BLANK}))"
        warn_of_skipped(self.name, "line", empty=empty)

    def _lines(self) -> Iterator[str]:
        """Yields the header and what is below it."""
        for _, line in islice(self._file.lines(), self._header_line - 1, None):
            yield self._padding.sub(r"\1", line) if '"' in line else line

    def _records(self) -> Iterator[Record]:
        """Yields what is below the header, empty rows included."""
        # Strict, since one stray quote would otherwise swallow the rows after it.
        records = self._split(self._lines(), self._header_line, self.delimiter, strict=True)
        return islice(records, 1, None)

    def _split(
        self, lines: Iterable[str], first: int, delimiter: str, strict: bool = False
    ) -> Iterator[Record]:
        csv.field_size_limit(_LONGEST_ROW)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=not strict, strict=strict)
        line = first
        try:
            for cells in reader:
                yield line, cells
                line = first + reader.line_num
        except csv.Error:
            raise InputError(
                "{file}, line {line:,}: a quote opens a value but does not close it, or the row is "
                "over 8 MB. Close the quote, and double any quote inside the value. For such long "
                "rows, save the file as Parquet.",
                file=self.name,
            ) from None
