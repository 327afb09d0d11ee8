"""Writes Parquet with Arrow, which keeps every type and can size a row group in bytes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rto_tf.cli.tables.parquet import Parquet
from rto_tf.cli.tables.staged import Staged
from rto_tf.cli.tables.workspace import progress

_BATCH_ROWS = 2048
# A row group is built in memory, and ends at whichever of these it reaches first.
_GROUP_ROWS = 122_880
_GROUP_BYTES = 32_000_000


def copy_parquet(rows: Staged, table: Parquet, path: Path) -> None:
    """Writes a Parquet file's own columns, untouched, and those of the table `added`."""

    def read(file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
        with _blaming(table):
            yield from file.iter_batches(_BATCH_ROWS, use_threads=False)

    with pa.OSFile(bytes(table.path)) as stream:
        with _blaming(table):
            # In nanoseconds, Spark's dates such as 9999-12-31 would wrap around.
            file = pq.ParquetFile(
                stream, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
            schema = file.schema_arrow
        _write(rows, schema, read(file), path)


def select_to_parquet(
    rows: Staged, names: Sequence[str], values: Sequence[str], path: Path
) -> None:
    """Writes columns that SQL selects from a table, and those of the table `added`."""
    with rows.table.space.database.cursor() as cursor:
        query = f"SELECT {', '.join(values)} FROM {rows.table.relation}"
        reader = cursor.sql(query).to_arrow_reader(_BATCH_ROWS)
        _write(rows, pa.schema(zip(names, reader.schema.types, strict=True)), reader, path)


@contextmanager
def _blaming(table: Parquet) -> Iterator[None]:
    """Reports what goes wrong in reading as a fault of the file."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        table.repair(str(error).strip())


def _write(rows: Staged, schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path) -> None:
    def with_added(group: pa.Table, start: int) -> pa.Table:
        query = f"FROM added WHERE rowid >= {start} AND rowid < {start + len(group)}"
        added = rows.table.space.database.sql(query).to_arrow_table()
        if len(added) < len(group):
            rows.table.repair("it has more rows than it declares")
        for field, column in zip(added.schema, added.columns, strict=True):
            group = group.append_column(field, column)
        return group

    written, whole = 0, with_added(pa.Table.from_batches([], schema), 0).schema
    with (
        path.open("wb") as stream,
        pq.ParquetWriter(stream, whole, version="2.6", use_compliant_nested_type=True) as writer,
        progress("Writing", rows.count, " rows") as bar,
    ):
        for group in _row_groups(batches, schema):
            writer.write_table(with_added(group, written))
            written += len(group)
            bar.update(len(group))
    if written < rows.count:
        rows.table.repair("it has fewer rows than it declares")


def _row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    held, count, size = [], 0, 0
    for batch in batches:
        held.append(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
        count, size = count + len(batch), size + batch.get_total_buffer_size()
        if count >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield pa.Table.from_batches(held, schema)
            held, count, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held, schema)
