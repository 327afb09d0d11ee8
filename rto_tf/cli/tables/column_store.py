"""The columns of a table that a command uses: checked, copied once, and read in batches.

A clean file streams straight to spools. Only when a cell needs a closer look are the columns
copied to the table `staged`, where SQL reads the odd cells or finds the first bad one.
"""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from rto_tf.base.messages import InputError, Message
from rto_tf.cli.tables.columns import (
    DAY_ORDERS,
    ColumnSpec,
    day_readings,
    is_real,
    odd_number_sql,
    plain_number_sql,
)
from rto_tf.cli.tables.spool import KeySpool, NameSpool, Spool, view
from rto_tf.cli.tables.table import InputTable
from rto_tf.cli.tables.workspace import BLANK, progress, reason, text, trimmed
from rto_tf.data.spelling import WHOLE_WITH_ZEROS

BATCH_ROWS = 2**18
_HASHES_AT_ONCE = 2**22
MAX_NAMES = 100_000
_MOST_WORDS = 100
_READ_ROWS = 2**16
_TYPES = {"number": np.float64, "day": np.int64}
_FRACTION = r"NOT regexp_full_match({}, '(-?\d+(\.0+)?)?')"


def _hash(key: str) -> str:
    """Returns SQL for a key's hash, which is 0 for an empty key alone."""
    return f"if({key} = '', 0, hash({key}) | 1)::UBIGINT"


@dataclasses.dataclass(frozen=True)
class Matches:
    """The rows that meet a condition: the first of them, a value from it, and their number."""

    first_row: int
    value: Any
    count: int


class ColumnStore:
    """Reads `columns` of a table, and raises an error at a cell that is unfit.

    `check_size` is given the number of rows so far, so that it can stop the reading early.
    """

    def __init__(
        self,
        table: InputTable,
        columns: Sequence[ColumnSpec],
        decimal: str | None = None,
        check_size: Callable[[int], None] = lambda rows: None,
    ) -> None:
        self._check_size = check_size
        self.table = table
        self._space = table.space
        self._space.allow_for(len(table.columns))
        self._fields = {column: f"f{i}" for i, column in enumerate(columns)}
        copies = {column: table.find(column.name, column.flag) for column in columns}
        self._positions = {column: positions[0] for column, positions in copies.items()}
        self._is_staged = False
        #: For a column of numbers that may lack, the words in it that mean "not known".
        self.words: dict[ColumnSpec, list[str]] = {}
        if not self._spool_if_clean():
            self._stage()
        for column, positions in copies.items():
            if len(positions) > 1:
                self._check_copies(column, positions)
        #: The file's decimal mark.
        self.decimal = self._read_numbers(decimal)
        if self._is_staged:
            self._spool("staged", "false")
        #: For each column of names, its spellings in order of appearance.
        self.spellings = {c: self._spools[c].spellings for c in columns if c.kind == "name"}

    def batches(
        self, description: str, size: int | None = None, together: ColumnSpec | None = None
    ) -> Iterator[tuple[int, dict[ColumnSpec, Any]]]:
        """Yields each batch's first row and columns. A name is its place in `spellings`.

        With `together`, the rows of each key in that column share a batch. Batches are then only
        about `size` long, some may be empty, and a batch's first row is just its offset.
        """
        ranges = self.ranges(size)
        with progress(description, self.row_count, " rows") as bar:
            for number, (start, stop) in enumerate(ranges):
                if together:
                    yield start, self._part(together, number, len(ranges))
                else:
                    yield start, {c: spool.read(start, stop) for c, spool in self._spools.items()}
                bar.update(stop - start)

    def places(self, number: int, size: int, together: ColumnSpec | None) -> np.ndarray:
        """Returns the index in the file of each row of one of those batches."""
        ranges = self.ranges(size)
        if not together:
            return np.arange(*ranges[number])
        return np.concatenate(
            [
                start + self._rows_of_part(together, number, len(ranges), start, stop)
                for start, stop in self.ranges()
            ]
        )

    def ranges(self, size: int | None = None) -> list[tuple[int, int]]:
        """Returns where each batch starts and stops."""
        size = size or BATCH_ROWS
        return [
            (start, min(start + size, self.row_count)) for start in range(0, self.row_count, size)
        ]

    def read(self, column: ColumnSpec, start: int, stop: int) -> np.ndarray:
        """Returns a range of the rows of a column of numbers, or of places in `spellings`."""
        return self._spools[column].read(start, stop)

    def answers_of(self, column: ColumnSpec) -> list[str]:
        """Returns the answer that each spelling gives, in a column of decisions or labels."""
        return [spelling.answer for spelling in self.spellings[column]]

    def extent(self, column: ColumnSpec) -> tuple[float, float]:
        """Returns the least and the greatest number in a column."""
        return self._extents[column]

    def first_empty(self, column: ColumnSpec) -> int | None:
        """Returns the first row that has no name, or no number, if there is one."""
        if column.kind == "name":
            missing = (name for name in self.spellings[column] if not column.group(name.cell))
            return next((name.first_row for name in missing), None)
        empty = self._matches(f"isnan({self._read_sql(column)})")
        return empty.first_row if empty else None

    def is_whole(self, column: ColumnSpec) -> bool:
        """Says whether no number in a column has a fraction."""
        return not any((self.read(column, *rows) % 1 > 0).any() for rows in self.ranges())

    def outside(
        self,
        column: ColumnSpec,
        low: float,
        high: float,
        among: Callable[[int, int], np.ndarray] | None = None,
    ) -> Matches | None:
        """Returns the rows whose number is outside a range, of those that `among` marks."""
        least, most = self.extent(column)
        if low <= least and most <= high:
            return None

        def is_outside(start: int, stop: int) -> np.ndarray:
            values = self.read(column, start, stop)
            is_off = (values < low) | (values > high)
            return is_off & among(start, stop) if among else is_off

        return self.rows_where(column, is_outside)

    def rows_where(
        self, column: ColumnSpec, holds: Callable[[int, int], np.ndarray]
    ) -> Matches | None:
        """Returns the rows that `holds` marks in each range, with the first's cell in `column`."""
        first = None
        count = 0
        for start, stop in self.ranges():
            rows = np.flatnonzero(holds(start, stop))
            count += len(rows)
            if first is None and len(rows):
                first = start + int(rows[0])
        if first is None:
            return None
        return Matches(first, self._spools[column].read(first, first + 1)[:][0], count)

    def rows_with_key(self, column: ColumnSpec, keys: Collection[str]) -> Matches | None:
        """Returns the rows whose key is one of a few."""
        if not keys:
            return None
        wanted = np.array(self._space.one(f"SELECT {', '.join(map(_hash, map(text, keys)))}"), "u8")
        hashes = self._spools[column].hashes
        return self.rows_where(column, lambda *rows: np.isin(hashes.read(*rows), wanted))

    def some_keys(self, column: ColumnSpec, most: int) -> list[str]:
        """Returns the keys of up to about `most` rows, spread evenly over the file."""
        step = math.ceil(self.row_count / most)
        spool = self._spools[column]
        return [key for rows in self.ranges() for key in spool.read(*rows)[::step]]

    def rewritten_keys(self, column: ColumnSpec) -> Matches | None:
        """Returns the rows whose key is not just their cell. The value is the cell."""
        cell = f"{self._fields[column]}_text"
        return self._matches(f"{cell} IS NOT NULL", cell)

    def distinct(self, column: ColumnSpec) -> int:
        """Returns the number of different keys: exactly if they are few, and else roughly."""
        return self._spools[column].distinct

    def has_repeats(self, column: ColumnSpec) -> bool:
        """Says whether some key is that of several rows."""
        spool = self._spools[column].hashes
        # Each pass sorts the hashes in one part of their range. Those of empty keys are 0.
        parts = math.ceil(self.row_count / _HASHES_AT_ONCE)
        for part in range(parts):
            low = np.uint64(max(part * 2**64 // parts, 1))
            high = np.uint64((part + 1) * 2**64 // parts - 1)
            batches = (spool.read(*rows) for rows in self.ranges())
            hashes = np.concatenate([each[(low <= each) & (each <= high)] for each in batches])
            hashes.sort()
            if (hashes[1:] == hashes[:-1]).any():
                return True
        return False

    def sql_type(self, column: ColumnSpec) -> str | None:
        """Returns the type that the file declares for a column, if it declares one."""
        return self.table.sql_type(self._positions[column])

    def at(self, row: int, column: ColumnSpec) -> str:
        """Returns the file, the row and the column of a cell, to open a message."""
        return f"{self.table.at(row)}, column {column.name!r}"

    def _part(self, key: ColumnSpec, number: int, parts: int) -> dict[ColumnSpec, np.ndarray]:
        """Returns one of several parts of the rows, between which no key is split."""
        pieces = []
        for start, stop in self.ranges():
            rows = self._rows_of_part(key, number, parts, start, stop)
            pieces.append({c: spool.read(start, stop)[rows] for c, spool in self._spools.items()})
        return {c: np.concatenate([piece[c] for piece in pieces]) for c in self._spools}

    def _rows_of_part(
        self, key: ColumnSpec, number: int, parts: int, start: int, stop: int
    ) -> np.ndarray:
        """Returns the offsets, within a range, of the rows that are in one of those parts."""
        hashes = self._spools[key].hashes.read(start, stop)
        hashes = np.where(hashes, hashes, np.arange(start, stop, dtype=np.uint64))
        return np.flatnonzero(hashes % np.uint64(parts) == number)

    def _select(self, rows: str) -> str:
        """Returns SQL for each column's field, and beside it what shows that a cell is odd."""
        table = self.table
        cells = []
        values = []
        fields = []
        for column, field in self._fields.items():
            position = self._positions[column]
            cell = f"{field}_cell"
            is_text = table.is_text(position)
            filled = f"coalesce({cell}, '')"
            cells.append(f"{table.text(position)} AS {cell}")
            if column.kind == "number":
                value, kept = plain_number_sql(table, position, cell, field)
            elif column.kind == "name":
                value = f"{filled} AS {field}"
                kept = f"{field}, if(suffix({field}, '0'), {is_text}, false) AS {field}_is_text"
            elif column.kind == "day":
                value = f"coalesce({trimmed(cell)}, '') AS {field}"
                kept = field
            else:
                whole = text(WHOLE_WITH_ZEROS)
                bare = rf"regexp_replace(coalesce({trimmed(cell)}, ''), {whole}, '\1')"
                is_kept = f"NOT ({is_text})" if column.is_respelled else is_text
                is_bare = f"{is_kept} OR regexp_full_match({cell}, '[!-+/-~-]*')"
                value = f"if({is_bare}, {filled}, {bare}) AS {field}"
                kept = f"{field}, if({field} = {cell} OR {field} = '', NULL, {cell}) {field}_text"
            values.append(value)
            fields.append(kept)
        for select in (["*", *cells], ["*", *values], fields):
            rows = f"(SELECT {', '.join(select)} FROM {rows})"
        return rows

    @property
    def _is_empty(self) -> str:
        """SQL for whether a row may have no values, which shows as an empty cell in any column."""
        first = "f0_text" if next(iter(self._fields)).kind == "number" else "f0"
        return f"{first} NOT BETWEEN '!' AND '~' AND regexp_full_match({first}, {BLANK})"

    def _spool_if_clean(self) -> bool:
        """Reads the file straight to spools, unless `_matches` would find some row."""
        doubts = [] if next(iter(self._fields)).kind == "number" else [self._is_empty]
        for column, field in self._fields.items():
            if column.kind == "day":
                return False
            if column.kind != "name":
                doubts.append(f"{field}_text IS NOT NULL")
            if column.kind != "number" and is_real(self.sql_type(column)):
                doubts.append(_FRACTION.format(field))
        # Arrow hides the kind of DuckDB's error, and `_stage` will meet it again.
        with contextlib.suppress(duckdb.Error, pa.ArrowException, OSError):
            return self._spool(self._select(self.table.relation), " OR ".join(doubts))
        return False

    def _stage(self) -> None:
        """Copies the columns to the database."""
        table = self.table
        self._is_staged = True
        table.scan(
            lambda rows: f"CREATE OR REPLACE TABLE staged AS FROM {self._select(rows)}",
            "Reading",
        )
        if not table.is_tidy and self._matches(self._is_empty):
            table.tidy()
            self._stage()

    def _spool(self, rows: str, doubt: str) -> bool:
        """Copies the columns to spools, and says whether it met no row that is in doubt."""
        space = self._space
        select = [f"if({doubt}, 1, 0)::UTINYINT AS doubt"]
        self._spools: dict[ColumnSpec, Any] = {}
        for column, field in self._fields.items():
            read = self._read_sql(column)
            select.append(f"{read} AS {field}")
            if column.kind == "name":
                select.append(f"if({field}_is_text, 1, 0)::UTINYINT AS {field}_is_text")
                self._spools[column] = NameSpool(space, field)
            elif column.kind == "key":
                select.append(f"{_hash(field)} AS {field}_hash")
                self._spools[column] = KeySpool(space, field)
            else:
                self._spools[column] = Spool(space, field, _TYPES[column.kind])
        self.row_count = 0
        self._extents = dict.fromkeys(self._fields, (np.inf, -np.inf))
        query = space.database.sql(f"SELECT {', '.join(select)} FROM {rows}")
        size = _READ_ROWS // (1 + len(select) // 64)
        with space.watched("Reading"), query.to_arrow_reader(size) as reader:
            for batch in reader:
                if view(batch["doubt"], bool).any():
                    return False
                for column in self._fields:
                    self._append(column, batch)
                self.row_count += len(batch)
                self._check_size(self.row_count)
        return True

    def _append(self, column: ColumnSpec, batch: pa.RecordBatch) -> None:
        spool = self._spools[column]
        field = self._fields[column]
        if column.kind == "key":
            spool.append(batch[field], view(batch[f"{field}_hash"], np.uint64))
        elif column.kind == "name":
            spool.encode(batch[field], view(batch[f"{field}_is_text"], bool))
            if len(spool) > MAX_NAMES:
                raise InputError(
                    "{file}, column {name!r} has over {most:,} different values, too many for "
                    "{flag}. Check that it is the right column.",
                    file=self.table.name,
                    name=column.name,
                    most=MAX_NAMES,
                    flag=column.flag,
                )
        else:
            values = view(batch[field], _TYPES[column.kind])
            spool.append(values)
            low, high = self._extents[column]
            least = np.fmin.reduce(values).item()
            most = np.fmax.reduce(values).item()
            self._extents[column] = (min(low, least), max(high, most))

    def _rewrite(self, selects: Iterable[str]) -> None:
        """Replaces the copy by the last of some select lists, each on the one before."""
        query = "staged"
        for select in selects:
            query = f"(SELECT {select} FROM {query})"
        self._space.run(f"CREATE OR REPLACE TABLE staged AS {query}", "Reading")

    def _check_copies(self, column: ColumnSpec, positions: list[int]) -> None:
        """Refuses a name that several columns have, unless they agree in every row."""
        first, *others = map(trimmed, map(self.table.text, positions))
        differ = " OR ".join(f"({first}) IS DISTINCT FROM ({other})" for other in others)
        (row,) = self._space.one(
            f"SELECT min(position) FROM (SELECT row_number() OVER () - 1 AS position, "
            f"{differ} AS differ FROM {self.table.relation}) WHERE differ"
        )
        if row is not None:
            raise InputError(
                "{file} has {count} columns that match {name!r} ({flag}), numbers {numbers!l}, and "
                "they differ at {place}. Rename all but one.",
                file=self.table.name,
                count=len(positions),
                name=column.name,
                flag=column.flag,
                numbers=[position + 1 for position in positions],
                place=self.table.place(row),
            )

    def _matches(self, condition: str, value: str = "NULL") -> Matches | None:
        """Returns the rows that meet a condition. A file that was read as clean has none."""
        if not self._is_staged:
            return None
        matches = Matches(
            *self._space.one(
                f"SELECT min(rowid), arg_min_null({value}, rowid), count(*) "
                f"FROM staged WHERE {condition}"
            )
        )
        return matches if matches.count else None

    def _read_numbers(self, decimal: str | None) -> str:
        """Reads the numbers that are not plain, and returns the file's decimal mark."""
        fields = {c: field for c, field in self._fields.items() if c.kind == "number"}
        odd = {
            c: field for c, field in fields.items() if self._matches(f"{field}_text IS NOT NULL")
        }
        if not odd:
            return decimal or "."
        for field in odd.values():
            self._rewrite(odd_number_sql(field, decimal))
        for column in odd:
            self._require_numbers(column)
        if decimal:
            return decimal
        has_comma = any(self._matches(f"{field}_shows = ','") for field in odd.values())
        has_point = any(self._matches(f"{field}_shows = '.'") for field in odd.values()) or any(
            self._matches(f"{field}_text IS NULL AND {field}_has_point")
            for field in fields.values()
        )
        # Semicolons are what a spreadsheet writes in the countries that use a decimal comma.
        is_clear = {
            ",": has_comma and not has_point,
            ".": not has_comma and (has_point or self.table.delimiter != ";"),
        }
        for column, mark in itertools.product(odd, is_clear):
            if not is_clear[mark]:
                self._refuse_two_readings(column, mark)
        return "," if has_comma else "."

    def _require_numbers(self, column: ColumnSpec) -> None:
        field = self._fields[column]
        unfit = f"({field} IS NULL OR NOT isfinite({field}))"
        if column.may_be_infinite:
            unfit = f"{field} IS NULL"
        if column.may_lack:
            # So many different words are no marks for "not known", and the first is reported.
            cells = self._space.all(
                f"SELECT {field}_text FROM staged WHERE {unfit} GROUP BY ALL "
                f"ORDER BY min(rowid) LIMIT {_MOST_WORDS}"
            )
            lacking = [cell for (cell,) in cells if column.is_lacking(cell)]
            unfit += f" AND {field}_text NOT IN ({', '.join(map(text, ['', *lacking]))})"
            if not is_real(self.sql_type(column)):
                self.words[column] = [cell for cell in lacking if cell]
        if bad := self._matches(unfit, f"{field}_text"):
            not_a_number = Message("{cell!r} is not a number", cell=bad.value)
            raise InputError(
                "{at}: {what}. {flag} needs a finite number {where}; correct or remove the "
                "{count:,} row(s) without one.",
                where="or an empty cell" if column.may_lack else "in every row",
                at=self.at(bad.first_row, column),
                what=not_a_number if bad.value else self.table.no_value,
                flag=column.flag,
                count=bad.count,
            )

    def _refuse_two_readings(self, column: ColumnSpec, mark: str) -> None:
        field = self._fields[column]
        twofold = f"{field}_shows = 'either' AND contains({field}_text, '{mark}')"
        if bad := self._matches(twofold, f"{field}_text"):
            raise InputError(
                "{at}: {cell!r} is ambiguous, since its mark may start the decimals or separate "
                "thousands. Name the file's decimal mark with {@decimal:.} or {@decimal:,}",
                at=self.at(bad.first_row, column),
                cell=bad.value,
            )

    def _read_sql(self, column: ColumnSpec) -> str:
        field = self._fields[column]
        if column.kind == "number":
            return f"coalesce({field}, 'nan')" if column.may_lack else field
        if column.kind == "day":
            return self._day_sql(column)
        declared = self.sql_type(column)
        if is_real(declared) and (bad := self._matches(_FRACTION.format(field), field)):
            raise InputError(
                "{at}: {flag} takes text, whole numbers or booleans, not {cell}. Store the column "
                "as one of those.",
                at=self.at(bad.first_row, column),
                flag=column.flag,
                cell=bad.value,
            )
        if column.kind == "key" and declared == "BOOLEAN":
            return f"CASE {field} WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE '' END"
        return field

    def _day_sql(self, column: ColumnSpec) -> str:
        """Returns SQL for each row's day from 1970-01-01, in the one reading that suits all."""
        field = self._fields[column]
        readings = day_readings(field, column.time_format)
        names = [f"{field}_day{i}" for i in range(len(readings))]
        named = [f"{reading} AS {name}" for reading, name in zip(readings, names, strict=True)]
        try:
            self._rewrite([", ".join(["*", *named])])
        except duckdb.InvalidInputException as error:
            raise InputError(
                "{@time_format} {given!r} is no format, such as '%d/%m/%Y': {cause}",
                given=column.time_format,
                cause=reason(error),
            ) from None
        unread = {day: self._matches(f"{day} IS NULL", field) for day in names}
        failures = {day: matches.count if matches else 0 for day, matches in unread.items()}
        best, *others = sorted(names, key=failures.__getitem__)
        if (bad := unread[best]) and not (bad.value or "").strip():
            raise InputError(
                "{at}: {what}. Fill in the date, or remove the row.",
                at=self.at(bad.first_row, column),
                what=self.table.no_value,
            )
        if bad:
            raise InputError(
                "{at}: {cell!r} is not a date in the {which} format ({count:,} such row(s)). "
                "Correct those rows, or say how dates are written with {@time_format}, such as "
                "%d/%m/%y for 31/01/26.",
                at=self.at(bad.first_row, column),
                cell=bad.value,
                which="given" if column.time_format else "column's usual",
                count=bad.count,
            )
        for other in others:
            if not unread[other] and (twofold := self._matches(f"{best} <> {other}", field)):
                separator = next(sign for sign in twofold.value if not sign.isdigit())
                raise InputError(
                    "{at}: {cell!r} could have the day first or the month first, and no row "
                    "settles which. Pass {@time_format=}{ways[0]} or {@time_format=}{ways[1]}.",
                    at=self.at(twofold.first_row, column),
                    cell=twofold.value,
                    ways=[order.replace("/", separator) for order in DAY_ORDERS],
                )
        return f"({best} - DATE '1970-01-01')::BIGINT"
