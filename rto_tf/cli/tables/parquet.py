"""Parquet, whose columns keep their types."""

from pathlib import Path

import duckdb

from rto_tf.cli.tables.table import Table, source
from rto_tf.cli.tables.workspace import Workspace, reason
from rto_tf.core.messages import InputError


class Parquet(Table):
    """One Parquet file."""

    def __init__(self, name: Path, path: Path, space: Workspace) -> None:
        super().__init__(name, space)
        reader = f"read_parquet({source(path)})"
        try:
            described = space.database.execute(f"DESCRIBE FROM {reader}").fetchall()
        except duckdb.Error as error:
            self.repair(reason(error))
        self.columns = [column[0] for column in described]
        self._types = [column[1] for column in described]
        self.relation = f"{reader} AS file({', '.join(f'c{i}' for i in range(len(described)))})"

    def text(self, column: int) -> str:
        if self._types[column] == "BLOB":
            return f"decode(c{column})"
        if self._types[column] in ("FLOAT", "DOUBLE"):
            # Through DOUBLE, a float32 keeps the value that it has in NumPy.
            return f"if(isnan(c{column}), NULL, c{column}::DOUBLE::VARCHAR)"
        return f"c{column}::VARCHAR"

    def literal(self, column: int) -> None:
        return None

    def sql_type(self, column: int) -> str:
        return self._types[column]

    def place(self, row: int) -> str:
        return f"row {row + 1:,}"

    def repair(self, problem: str) -> None:
        raise InputError(
            "{file} could not be read as Parquet: {cause}", file=self.name, cause=problem
        )
