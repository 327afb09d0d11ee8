"""JSON Lines, or one JSON array of objects."""

import contextlib
import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rto_tf.base.messages import InputError
from rto_tf.cli.tables.table import InputTable, TextFile, fold
from rto_tf.cli.tables.workspace import Workspace, source, text

_LONGEST_OBJECT = 16 * 2**20  # DuckDB's limit, in bytes.


class JsonLines(InputTable):
    """A table of objects. Its columns are the keys of all of them, in order of appearance."""

    is_tidy = False

    def __init__(self, file: TextFile, is_array: bool, space: Workspace) -> None:
        super().__init__(file.name, space)
        self._file = file
        self.is_array = is_array
        self.relation = self._objects(file.path)
        if not file.is_plain():
            self.tidy()
        self.scan(
            lambda rows: (
                "CREATE TABLE layouts AS SELECT if(starts_with(json, '{'), json_keys(json), "
                "error('a row is not an object')) AS keys, min(position) AS first FROM "
                f"(SELECT json, row_number() OVER () - 1 AS position FROM {rows}) GROUP BY keys"
            ),
            "Finding columns",
        )
        #: Each order of keys that objects have, and the first row that has it.
        self._layouts = space.all("FROM layouts ORDER BY first")
        self.columns = list({key: None for keys, _ in self._layouts for key in keys})

    def find(self, name: str, flag: str) -> list[int]:
        columns = super().find(name, flag)
        key = self.columns[columns[0]]
        for keys, first in self._layouts:
            others = [other for other in keys if fold(other) == fold(key)]
            if keys.count(key) > 1:
                problem = "{at}: the key {key!r} is there twice. Keep one."
            elif others and key not in keys:
                problem = "{at}: the key {other!r} stands where other rows have {key!r}. Use one."
            else:
                continue
            raise InputError(problem, at=self.at(first), key=key, other=others[0])
        return columns

    def value(self, column: int) -> str:
        return f"json_extract_string(json, {self._pointer(column)})"

    def literal(self, column: int) -> str:
        return f"nullif(json_extract(json, {self._pointer(column)})::VARCHAR, 'null')"

    def is_text(self, column: int) -> str:
        return f"json_type(json, {self._pointer(column)}) = 'VARCHAR'"

    def _pointer(self, column: int) -> str:
        return text("/" + self.columns[column].replace("~", "~0").replace("/", "~1"))

    def place(self, row: int) -> str:
        if self.is_array:
            return f"object {row + 1:,}"
        return f"line {next(islice(self._lines(), row, None))[0]:,}"

    def tidy(self) -> None:
        super().tidy()
        self.relation = self._objects(self.space.copy(line for _, line in self._lines()))

    def refusal(self, cause: str) -> InputError:
        if self.is_array:
            return super().refusal(cause)
        for number, line in self._lines():
            with contextlib.suppress(ValueError, RecursionError):
                if len(line.encode()) <= _LONGEST_OBJECT and isinstance(json.loads(line), dict):
                    continue
            return InputError(
                "{file}, line {line:,}: {text!r} is not a JSON object, or the line is over 16 MB. "
                "JSON Lines has one whole object on each line; Parquet holds longer rows.",
                file=self.name,
                line=number,
                text=line.strip(),
            )
        return super().refusal(cause)

    def _objects(self, path: Path) -> str:
        form = "array" if self.is_array else "newline_delimited"
        return f"read_json_objects({source(path)}, format = '{form}', compression = 'uncompressed')"

    def _lines(self) -> Iterator[tuple[int, str]]:
        return ((number, line) for number, line in self._file.lines() if line.strip())
