"""Writes Parquet with Arrow, which keeps every type and can size a row group in bytes."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rto_tf.cli.tables.parquet import Parquet
from rto_tf.cli.tables.staged import Staged
from rto_tf.cli.tables.workspace import Workspace, progress
from rto_tf.data.columns import Coded

_BATCH_ROWS = 2048
# A row group is built in memory, and ends at whichever of these it reaches first.
_GROUP_ROWS = 122_880
_GROUP_BYTES = 32_000_000
# Arrow tries a dictionary on every column, and giving up early makes it three times as fast.
_FORMAT = {"version": "2.6", "use_compliant_nested_type": True, "dictionary_pagesize_limit": 2**16}
_TYPES = {"DOUBLE": "double", "BIGINT": "int64", "BOOLEAN": "bool", "VARCHAR": "string"}

#: The values of new columns, by name. Those of text are coded, and an empty one is missing.
Columns = Mapping[str, np.ndarray | Coded]


def write_added(types: Mapping[str, str], batches: Iterable[Columns], space: Workspace) -> Path:
    """Writes new columns of these SQL types to a scratch file. NaN becomes an empty cell."""
    schema = pa.schema((name, _TYPES[sql_type]) for name, sql_type in types.items())
    path = space.folder / "added"
    with (
        space.writing(path, "wb") as stream,
        pq.ParquetWriter(
            stream, schema, compression="none", use_dictionary=False, write_statistics=False
        ) as writer,
    ):
        for batch in batches:
            arrays = [_array(batch[each.name], each.type) for each in schema]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
    return path


def write_parquet(rows: Staged, columns: Mapping[str, str], added: Path, path: Path) -> None:
    """Writes a Parquet file's own columns, or else those that SQL selects, and then `added`."""
    table = rows.table
    groups = _read(table) if isinstance(table, Parquet) else _select(rows, columns)
    with added.open("rb") as scratch, path.open("wb") as stream:
        file, written = pq.ParquetFile(scratch), 0
        held, unread = (
            pa.Table.from_batches([], file.schema_arrow),
            iter(range(file.num_row_groups)),
        )
        schema = _beside(next(groups), held).schema
        with (
            pq.ParquetWriter(stream, schema, **_FORMAT) as writer,
            progress("Writing", rows.count, " rows") as bar,
        ):
            for group in groups:
                written += len(group)
                if written > rows.count:
                    raise table.refusal("it has more rows than it declares")
                while len(held) < len(group):
                    more = file.read_row_group(next(unread), use_threads=False)
                    held = pa.concat_tables([held, more])
                writer.write_table(_beside(group, held[: len(group)]))
                held = held[len(group) :]
                bar.update(len(group))
    if written < rows.count:
        raise table.refusal("it has fewer rows than it declares")


def _array(values: np.ndarray | Coded, kind: pa.DataType) -> pa.Array:
    """Hands an array to Arrow. `pa.array` would load pandas, which takes as long as 10⁶ rows."""
    if isinstance(values, Coded):
        texts = [(level or "").encode() for level in values.levels]
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        levels = _of_buffers(kind, np.diff(offsets) > 0, offsets, b"".join(texts))
        return levels.take(_array(values.codes, pa.int64()))
    known, values = values == values, np.ascontiguousarray(values, str(kind))
    is_bits = kind == pa.bool_()
    return _of_buffers(kind, known, np.packbits(values, bitorder="little") if is_bits else values)


def _of_buffers(kind: pa.DataType, known: np.ndarray, *buffers: np.ndarray | bytes) -> pa.Array:
    buffers = (np.packbits(known, bitorder="little"), *buffers)
    return pa.Array.from_buffers(kind, len(known), list(map(pa.py_buffer, buffers)))


def _beside(group: pa.Table, added: pa.Table) -> pa.Table:
    for field, column in zip(added.schema, added.columns, strict=True):
        group = group.append_column(field, column)
    return group


def _read(table: Parquet) -> Iterator[pa.Table]:
    with table.in_arrow() as file:
        yield from _row_groups(file.iter_batches(_BATCH_ROWS, use_threads=False), file.schema_arrow)


def _select(rows: Staged, columns: Mapping[str, str]) -> Iterator[pa.Table]:
    with rows.table.space.database.cursor() as cursor:
        query = f"SELECT {', '.join(columns.values())} FROM {rows.table.relation}"
        reader = cursor.sql(query).to_arrow_reader(_BATCH_ROWS)
        yield from _row_groups(reader, pa.schema(zip(columns, reader.schema.types, strict=True)))


def _row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Yields a table with no rows, which gives the schema, and then each row group."""
    yield pa.Table.from_batches([], schema)
    held, count, size = [], 0, 0
    for batch in batches:
        held.append(pa.RecordBatch.from_arrays(batch.columns, schema=schema))
        count, size = count + len(batch), size + batch.get_total_buffer_size()
        if count >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield pa.Table.from_batches(held, schema)
            held, count, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held, schema)
