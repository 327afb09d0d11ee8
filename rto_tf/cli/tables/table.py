"""What every kind of table offers: its columns, SQL to read them, and where a row is."""

import difflib
import glob
import re
from abc import ABC, abstractmethod
from pathlib import Path

from rto_tf.cli.tables.workspace import Workspace, text
from rto_tf.core.messages import InputError, Message, listing


def fold(name: str) -> str:
    """Returns a column's name without regard to case, or to how its words are joined."""
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip()


def source(path: Path) -> str:
    """Returns the arguments that make a DuckDB reader take `path` as one file and no more."""
    return f"{text(glob.escape(str(path)))}, hive_partitioning = false"


class Table(ABC):
    """A file of rows. Users' column names never enter a query as names, only by position."""

    columns: list[str]
    #: SQL that selects every row, in order.
    relation: str
    #: SQL that is true of a row that `repair` must deal with before the table is used.
    irregular = "false"
    #: The separator of a text table; None for a format whose values have types.
    delimiter: str | None = None
    #: Whether the file was saved in one of the encodings that spreadsheets use.
    recoded = False

    def __init__(self, name: Path, space: Workspace) -> None:
        self.name = name
        self.space = space

    def value(self, column: int) -> str:
        """Returns SQL for a column of `relation`, in the file's own type."""
        return f"c{column}"

    def text(self, column: int) -> str:
        """Returns SQL for a column of `relation`, as text."""
        return self.value(column)

    def literal(self, column: int) -> str | None:
        """Returns SQL for a column as the file spells it, or None where the file has types."""
        return self.value(column)

    def sql_type(self, column: int) -> str | None:
        """Returns the type that the file declares for a column, if it declares one."""
        return None

    @abstractmethod
    def place(self, row: int) -> str:
        """Returns where a person finds the row with this index, such as "line 12"."""

    @abstractmethod
    def repair(self, problem: str) -> None:
        """Makes a table readable that DuckDB refused, or raises the error that says why."""

    def at(self, row: int) -> str:
        """Returns the file's name and a row's place in it."""
        return f"{self.name}, {self.place(row)}"

    def find(self, name: str, flag: str) -> int:
        """Returns the position of the one column called `name`, preferring an exact match."""
        found = [i for i, column in enumerate(self.columns) if column.strip() == name.strip()]
        found = found or [i for i, column in enumerate(self.columns) if fold(column) == fold(name)]
        if len(found) > 1:
            raise InputError(
                "{file} has {count} columns that match {name!r} ({flag}): numbers {numbers!l}. "
                "Rename all but one.",
                file=self.name,
                count=len(found),
                name=name,
                flag=flag,
                numbers=[i + 1 for i in found],
            )
        if not found:
            names = [column.strip() for column in self.columns]
            close = difflib.get_close_matches(name, names, n=1)
            raise InputError(
                "{file} has no column {name!r} ({flag}). {hint}Its columns are: {names}.",
                file=self.name,
                name=name,
                flag=flag,
                hint=Message("Did you mean {name!r}? ", name=close[0]) if close else "",
                names=listing(names, most=200),
            )
        return found[0]
