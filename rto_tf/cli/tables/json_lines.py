"""JSON Lines, or one JSON array of objects."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import duckdb

from rto_tf.cli.tables.table import Table, source
from rto_tf.cli.tables.unpack import head
from rto_tf.cli.tables.workspace import Workspace, reason, text
from rto_tf.core.messages import InputError

_LONGEST_OBJECT = 16 * 2**20  # DuckDB's limit, in bytes.


def looks_like_json(name: Path, path: Path) -> bool:
    """Goes by the content, or by the name where the file starts with something else."""
    if head(path).strip() and name.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson")):
        return True
    return re.match(rb'\s*(\[\s*)?\{\s*["}]', head(path)) is not None


class JsonLines(Table):
    """A table of objects. Its columns are the keys of all of them, in order of appearance."""

    irregular = "NOT starts_with(json, '{')"

    def __init__(self, name: Path, path: Path, space: Workspace) -> None:
        super().__init__(name, space)
        self._path = path
        self.is_array = head(path).lstrip().startswith(b"[")
        self.relation = self._objects(path)
        while problem := self._list_layouts():
            self.repair(problem)
        layouts = space.database.execute("FROM layouts ORDER BY first").fetchall()
        self._first_rows: dict[str, int] = {}
        for keys, first in layouts:
            if len(set(keys)) < len(keys):
                twice = next(key for key in keys if keys.count(key) > 1)
                raise InputError(
                    "{at}: the key {key!r} is there twice. Keep one.", at=self.at(first), key=twice
                )
            for key in keys:
                self._first_rows.setdefault(key, first)
        self._layouts = [set(keys) for keys, _ in layouts]
        self.columns = list(self._first_rows)

    def find(self, name: str, flag: str) -> list[int]:
        columns = super().find(name, flag)
        found = self.columns[columns[0]]
        for key, first in self._first_rows.items():
            respelled = key.strip().casefold() == found.strip().casefold()
            if respelled and any(key in keys and found not in keys for keys in self._layouts):
                raise InputError(
                    "{at}: the key {key!r} stands where other rows have {usual!r}. "
                    "Spell it one way.",
                    at=self.at(first),
                    key=key,
                    usual=found,
                )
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

    def repair(self, problem: str) -> None:
        for number, line in () if self.is_array else self._lines():
            if len(line.encode()) > _LONGEST_OBJECT:
                raise InputError(
                    "{file}, line {line:,}: the line is over 16 MB, the limit for a row of JSON. "
                    "Shorten it, or save the file as Parquet.",
                    file=self.name,
                    line=number,
                )
            try:
                if isinstance(json.loads(line), dict):
                    continue
            except (ValueError, RecursionError):
                pass
            raise InputError(
                "{file}, line {line:,}: {text!r} is not a JSON object. "
                "JSON Lines has one whole object on each line.",
                file=self.name,
                line=number,
                text=line.strip(),
            )
        copy = self.space.folder / "tidy.jsonl"
        if self.is_array or copy.exists():
            raise InputError(
                "{file} is not JSON Lines or an array of objects: {cause}",
                file=self.name,
                cause=problem,
            )
        # Every line is sound, so the fault is in their ends: DuckDB knows no bare CR.
        with copy.open("w", encoding="utf-8") as stream:
            stream.writelines(line for _, line in self._lines())
        self.relation = self._objects(copy)

    def _objects(self, path: Path) -> str:
        form = "array" if self.is_array else "newline_delimited"
        return f"read_json_objects({source(path)}, format = '{form}', compression = 'uncompressed')"

    def _list_layouts(self) -> str | None:
        """Lists the orders of keys that objects have, or returns why DuckDB cannot."""
        try:
            self.space.run(
                "CREATE TABLE layouts AS SELECT json_keys(json) AS keys, min(position) AS first "
                f"FROM (SELECT json, row_number() OVER () - 1 AS position FROM {self.relation}) "
                "GROUP BY keys",
                "Finding columns",
            )
        except duckdb.InvalidInputException as error:
            return reason(error)
        return None

    def _lines(self) -> Iterator[tuple[int, str]]:
        with self._path.open(encoding="utf-8") as stream:
            yield from ((number, line) for number, line in enumerate(stream, 1) if line.strip())
