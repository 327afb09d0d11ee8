"""A table with a row for each group, which says how many people it has and how many got a yes."""

import dataclasses
import re
from collections.abc import Iterable, Iterator

import numpy as np

from rto_tf.base.messages import InputError
from rto_tf.base.types import Floats, Ints
from rto_tf.cli.input_file import FileBatch, InputFile
from rto_tf.cli.tables.columns import ColumnSpec

_TOTAL = re.compile(r"(grand |sub-? ?)?totals?|all|overall", re.IGNORECASE)
# Among fewer people, a row of a group can be the sum of the others by chance.
_FEWEST_IN_A_TOTAL = 20


def yeses_and_noes(batch: FileBatch) -> list[FileBatch]:
    """Returns the table's rows as counts of each decision."""
    yeses = batch.outcomes
    return [
        dataclasses.replace(batch, outcomes=np.ones(len(yeses)), counts=yeses),
        dataclasses.replace(batch, outcomes=np.zeros(len(yeses)), counts=batch.counts - yeses),
    ]


def refuse_totals(source: InputFile) -> None:
    """Refuses a row of totals, which would be a group, and would count everybody twice."""
    store = source.store
    for column in source.spec.groups.values():
        names = store.spellings.get(column, [])
        for name in names:
            if len(names) > 1 and _TOTAL.fullmatch(column.group(name.cell) or ""):
                raise InputError(
                    "{at}: {cell!r} looks like a row of totals, which would count people twice. "
                    "Remove it. If it is a group, give it another name with --merge.",
                    at=store.at(name.first_row, column),
                    cell=name.value,
                )
    counts = _whole_columns(source, [source.spec.count, source.spec.yeses])
    for rows, others in _rows_that_may_have_a_total(source, counts[:, 0]):
        if (row := _sum_of_the_others(counts, rows)) is not None:
            raise InputError(
                "{at}: this row is the sum of {others}, so it looks like a row of totals. Remove "
                "it. If it is not one, move it in between those rows.",
                at=store.table.at(row),
                others=others,
            )


def _whole_columns(source: InputFile, columns: Iterable[ColumnSpec | None]) -> np.ndarray:
    store = source.store
    return np.column_stack([store.read(each, 0, store.row_count) for each in columns if each])


def _rows_that_may_have_a_total(source: InputFile, people: Floats) -> Iterator[tuple[Ints, str]]:
    """Yields all the rows, and then each group's, which an unread column may split and total."""
    yield np.arange(len(people)), "all the others"
    cells = _whole_columns(source, source.spec.groups.values())
    _, groups, sizes = np.unique(cells, axis=0, return_inverse=True, return_counts=True)
    for rows in np.split(groups.ravel().argsort(kind="stable"), sizes.cumsum()[:-1]):
        if people[rows].sum() >= _FEWEST_IN_A_TOTAL:
            yield rows, "the other rows of its group"


def _sum_of_the_others(counts: Floats, rows: Ints) -> int | None:
    """Returns the first or the last row, if both of its counts are those of the rest together."""
    totals = counts[rows].sum(axis=0)
    if len(rows) < 3 or not totals.any():
        return None
    return next((int(row) for row in rows[[-1, 0]] if (2 * counts[row] == totals).all()), None)
