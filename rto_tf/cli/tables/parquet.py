"""Parquet, whose columns keep their types."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from rto_tf.base.messages import InputError
from rto_tf.cli.tables.table import InputTable
from rto_tf.cli.tables.workspace import Workspace, reason, source, text

_MOST_DIGITS = 38


class Parquet(InputTable):
    """One Parquet file."""

    def __init__(self, name: Path, path: Path, space: Workspace) -> None:
        super().__init__(name, space)
        self.path = path
        reader = f"read_parquet({source(path)})"
        fields = f"parquet_schema({text(glob.escape(str(path)))})"
        try:
            described = space.all(f"DESCRIBE FROM {reader}")
            schema = space.all(f"SELECT name, num_children, precision FROM {fields}")
        except (duckdb.Error, UnicodeError) as error:
            raise self.refusal(reason(error)) from None
        self._types = [column[1] for column in described]
        self.relation = f"{reader} AS file({', '.join(f'c{i}' for i in range(len(described)))})"
        # The reader renames ID beside id, so the names come from the file's own tree of fields.
        self.columns = []
        nested = 0
        #: The columns with decimals so long that DuckDB reads them as floats.
        self.rounded: list[str] = []
        for field, children, digits in schema[1:]:
            if not nested:
                self.columns.append(field)
            nested = max(nested - 1, 0) + (children or 0)
            if (digits or 0) > _MOST_DIGITS:
                self.rounded.append(self.columns[-1])
        if len(self.columns) != len(described):
            raise self.refusal("its list of columns is damaged")

    def text(self, column: int) -> str:
        if self._types[column] == "BLOB":
            return f"decode(c{column})"
        if self._types[column] in ("FLOAT", "DOUBLE"):
            # Through DOUBLE, a float32 keeps the value that it has in NumPy.
            return f"if(isnan(c{column}), NULL, c{column}::DOUBLE::VARCHAR)"
        if self._types[column] == "TIMESTAMP WITH TIME ZONE":
            # Parquet stores UTC, and Arrow adds the zone in which the writer saw the times.
            with self.in_arrow() as file:
                zone = file.schema_arrow.types[column].tz or "UTC"
            if zone.startswith(("+", "-")):
                return f"(timezone('UTC', c{column}) {zone[0]} INTERVAL {text(zone[1:])})::VARCHAR"
            return f"timezone({text(zone)}, c{column})::VARCHAR"
        return f"c{column}::VARCHAR"

    def is_text(self, column: int) -> str:
        return str(self._types[column] in ("VARCHAR", "BLOB"))

    def sql_type(self, column: int) -> str:
        return self._types[column]

    def place(self, row: int) -> str:
        return f"row {row + 1:,}"

    @contextmanager
    def in_arrow(self) -> Iterator[Any]:
        """Opens the file as a `ParquetFile`."""
        import pyarrow.parquet as pq
        import pyarrow_hotfix  # noqa: F401 (Without it, a file can run code: CVE-2023-47248.)

        try:
            with pa.OSFile(bytes(self.path)) as stream:
                # In nanoseconds, Spark's dates such as 9999-12-31 would wrap around.
                yield pq.ParquetFile(
                    stream, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
                )
        except (pa.ArrowException, OSError, RuntimeError, UnicodeError) as error:
            raise self.refusal(str(error).strip()) from None

    def refusal(self, cause: str) -> InputError:
        return InputError("{file} could not be read as Parquet: {why}", file=self.name, why=cause)
