"""CSV and TSV. DuckDB reads a tidy file in place; Python's `csv` copies any other to a tidy one."""

import contextlib
import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from pathlib import Path

from rto_tf.cli.tables.grid import HEADER_WITHIN, LONGEST_ROW, Grid, Record, header_rank, read_csv
from rto_tf.cli.tables.workspace import Workspace, text
from rto_tf.core.messages import InputError

#: The start of a text that a spreadsheet would run as a formula.
FORMULA = r"[\t\r]|\s*[=+@-]"

_DELIMITERS = ",;\t|"


class Delimited(Grid):
    """A text table, whose header is the first line that holds the `wanted` columns."""

    delimiter: str

    def __init__(self, name: Path, path: Path, wanted: Sequence[str], space: Workspace) -> None:
        super().__init__(name, space)
        self._path = path
        with path.open(encoding="utf-8", newline="") as stream:
            top = list(islice(stream, HEADER_WITHIN))
        best, complete = (0, 0), header_rank(wanted, wanted)
        for i, delimiter in product(range(len(top)), _DELIMITERS):
            with contextlib.suppress(InputError):  # A title need not be valid CSV.
                _, cells = next(self._split(top[i:], delimiter, 1))
                if (rank := header_rank(cells, wanted)) > best:
                    best, self.header_line = rank, i + 1
                    self.delimiter, self.columns = delimiter, cells
            if best == complete:
                break
        if best == (0, 0):
            raise InputError("{file} is empty: it has no header and no rows.", file=name)
        self.relation = read_csv(path, self.delimiter, len(self.columns))
        every_cell = ", ".join(f"c{i}" for i in range(len(self.columns)))
        self.irregular = (
            "CASE WHEN ascii(c0) BETWEEN 33 AND 126 THEN false "
            rf"ELSE regexp_full_match(concat({every_cell}), '[\s\pZ]*') END"
        )
        # DuckDB keeps the quotes of a value that follows several spaces.
        if self.header_line > 1 or any(f"{self.delimiter}  " in line for line in top):
            self.irregular = "true"

    def text(self, column: int) -> str:
        # Takes off the apostrophe with which the writer keeps a formula as text.
        cell, guarded = f"c{column}", text(f"^'(?:{FORMULA})")
        return (
            f"CASE WHEN starts_with({cell}, '''') THEN "
            f"if(regexp_matches({cell}, {guarded}), {cell}[2:], {cell}) ELSE {cell} END"
        )

    def is_local(self, column: int) -> str:
        return "true"

    def records(self) -> Iterator[Record]:
        with self._path.open(encoding="utf-8", newline="") as stream:
            lines = islice(stream, self.header_line - 1, None)
            yield from islice(self._split(lines, self.delimiter, self.header_line), 1, None)

    def _split(self, lines: Iterable[str], delimiter: str, start: int) -> Iterator[Record]:
        """Yields the records of some lines, of which the first has the number `start`."""
        quoted = r'"[^"]*(?:""[^"]*)*(?:"|\Z)'
        padded = re.compile(rf"(?<![^{delimiter}]) *({quoted})[ \xa0]*(?![^{delimiter}\r\n])")
        number, opening, size = start, "", 0

        def unpadded() -> Iterator[str]:
            nonlocal opening, size
            for line in lines:
                size += len(line.encode())
                if size > LONGEST_ROW:
                    raise InputError(
                        "{file}, line {line:,}: the row is over 8 MB, the limit for a row of CSV. "
                        "If a quote opens a value there but does not close it, close it; if not, "
                        "shorten the row or save the file as Parquet.",
                        file=self.name,
                        line=number,
                    )
                if not opening:
                    opening = line
                    # `csv` refuses a space after a closing quote.
                    if ' "' in line or '" ' in line or '"\xa0' in line:
                        line = padded.sub(r"\1", line)
                yield line

        csv.field_size_limit(LONGEST_ROW)
        # Strict, since a lenient reader lets one stray quote swallow the rows after it.
        reader = csv.reader(unpadded(), delimiter=delimiter, strict=True)
        try:
            for cells in reader:
                yield number, cells
                number, opening, size = start + reader.line_num, "", 0
        except csv.Error:
            raise InputError(
                "{file}, line {line:,}: a quote opens a value but does not close it: {text!r}. "
                "Close it, and double any quote inside the value.",
                file=self.name,
                line=number,
                text=opening.strip(),
            ) from None
