"""Warns of keys that would not give each row a repeatable draw of its own."""

from rto_tf.base.messages import warn
from rto_tf.cli.tables.columns import MISSING_MARKS, ColumnSpec
from rto_tf.cli.tables.staged import Staged

# So few keys, over so many rows each, are a category and no id.
_FEW_KEYS = 10
_MANY_ROWS = 100


def check_keys(rows: Staged, column: ColumnSpec) -> None:
    """Warns of keys that are absent, rewritten, or shared by many rows."""
    if empty := rows.holding(column, [""]):
        warn(
            "{at}: {what}. The {count:,} row(s) with no key get a fresh draw, so their decisions "
            "may change from run to run.",
            at=rows.at(empty[0], column),
            what=rows.table.no_value,
            count=empty[2],
        )
    marked = rows.holding(column, MISSING_MARKS)
    if marked and marked[2] > 1:
        warn(
            "{at}: {count:,} rows have a key such as {key!r}, and rows with one key share one "
            "draw. If it means that the id is missing, empty those cells.",
            at=rows.at(marked[0], column),
            key=marked[1],
            count=marked[2],
        )
    if rows.table.delimiter and (rewritten := rows.rewritten(column)):
        warn(
            "{at}: {count:,} key(s) such as {cell!r} were read without the spaces around them or "
            "a final .0. Python and an exported model take text as it is, so give them the keys "
            "in that form to get the same decisions.",
            at=rows.at(rewritten[0], column),
            cell=rewritten[1],
            count=rewritten[2],
        )
    keyed, distinct = rows.count - (empty[2] if empty else 0), rows.distinct(column)
    if (distinct == 1 < keyed) or 0 < distinct <= min(_FEW_KEYS, keyed / _MANY_ROWS):
        warn(
            "{file}, column {name!r} has only {distinct} different key(s) in {count:,} rows. Rows "
            "with one key share one draw, so the groups' rates may not be the policy's. Pass "
            "{@keys} a column that has an id for each person.",
            file=rows.table.name,
            name=column.name,
            count=keyed,
        )
