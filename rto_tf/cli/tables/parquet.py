"""Parquet, whose columns keep their types."""

from pathlib import Path
from typing import NoReturn

import duckdb

from rto_tf.cli.tables.table import Table, pattern, source
from rto_tf.cli.tables.workspace import Workspace, reason
from rto_tf.core.messages import InputError

_MOST_DIGITS = 38


class Parquet(Table):
    """One Parquet file."""

    def __init__(self, name: Path, path: Path, space: Workspace) -> None:
        super().__init__(name, space)
        self.path = path
        reader = f"read_parquet({source(path)})"
        try:
            described = space.database.execute(f"DESCRIBE FROM {reader}").fetchall()
            schema = space.database.execute(
                f"SELECT name, num_children, precision FROM parquet_schema({pattern(path)})"
            ).fetchall()
        except (duckdb.Error, UnicodeError) as error:
            self.repair(reason(error))
        self._types = [column[1] for column in described]
        self.relation = f"{reader} AS file({', '.join(f'c{i}' for i in range(len(described)))})"
        # The reader renames ID beside id, so the names come from the file's own tree of fields.
        self.columns, nested = [], 0
        #: The columns with decimals so long that DuckDB reads them as floats.
        self.rounded: list[str] = []
        for field, children, digits in schema[1:]:
            if not nested:
                self.columns.append(field)
            nested = max(nested - 1, 0) + (children or 0)
            if (digits or 0) > _MOST_DIGITS:
                self.rounded.append(self.columns[-1])
        if len(self.columns) != len(described):
            self.repair("its list of columns is damaged")

    def text(self, column: int) -> str:
        if self._types[column] == "BLOB":
            return f"decode(c{column})"
        if self._types[column] in ("FLOAT", "DOUBLE"):
            # Through DOUBLE, a float32 keeps the value that it has in NumPy.
            return f"if(isnan(c{column}), NULL, c{column}::DOUBLE::VARCHAR)"
        return f"c{column}::VARCHAR"

    def literal(self, column: int) -> None:
        return None

    def is_text(self, column: int) -> str:
        return str(self._types[column] in ("VARCHAR", "BLOB"))

    def sql_type(self, column: int) -> str:
        return self._types[column]

    def place(self, row: int) -> str:
        return f"row {row + 1:,}"

    def repair(self, problem: str) -> NoReturn:
        raise InputError(
            "{file} could not be read as Parquet: {cause}", file=self.name, cause=problem
        )
