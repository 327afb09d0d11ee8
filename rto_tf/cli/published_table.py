"""A table with a row for each group, which says how many people it has and how many got a yes."""

import dataclasses
import re

import numpy as np

from rto_tf.base.messages import InputError
from rto_tf.cli.input_file import FileBatch, InputFile

_TOTAL = re.compile(r"(grand |sub-? ?)?totals?|all|overall", re.IGNORECASE)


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
    if (row := _sum_of_the_others(source)) is not None:
        raise InputError(
            "{at}: this row is the sum of all the others, so it looks like a row of totals. Remove "
            "it. If it is a group, move it to the middle of the table.",
            at=store.table.at(row),
        )


def _sum_of_the_others(source: InputFile) -> int | None:
    """Returns the first or the last row, if both of its counts are those of the rest together."""
    store = source.store
    if store.row_count < 3:
        return None
    columns = [column for column in (source.spec.count, source.spec.yeses) if column]
    totals = [sum(store.read(each, *rows).sum() for rows in store.ranges()) for each in columns]
    for row in (store.row_count - 1, 0):
        doubled = [2 * store.read(each, row, row + 1)[0] for each in columns]
        if any(totals) and doubled == totals:
            return row
    return None
