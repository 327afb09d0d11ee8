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


def pattern(path: Path) -> str:
    """Returns SQL for the file pattern that matches `path` alone."""
    return text(glob.escape(str(path)))


def source(path: Path) -> str:
    """Returns the arguments that make a DuckDB reader take `path` as one file and no more."""
    return f"{pattern(path)}, hive_partitioning = false"


class Table(ABC):
    """A file of rows. Users' column names never enter a query as names, only by position."""

    columns: list[str]
    #: SQL that selects every row, in order.
    relation: str
    #: SQL that is true of a row that `repair` must deal with before the table is used.
    irregular = "false"
    #: The separator of a text table; None for a format whose values have types.
    delimiter: str | None = None
    #: Whether the file is a workbook, or is in one of the encodings that spreadsheets use.
    from_spreadsheet = False
    #: What a message says of a cell that gives no value.
    no_value = "the cell is empty"

    def __init__(self, name: Path | str, space: Workspace) -> None:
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

    def is_text(self, column: int) -> str:
        """Returns SQL for whether the file itself says that a cell is text."""
        return "false"

    def is_local(self, column: int) -> str:
        """Returns SQL for whether a cell may follow a country in which 1.234 is over a thousand."""
        return "false"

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

    def find(self, name: str, flag: str) -> list[int]:
        """Returns the positions of the columns called `name`, preferring exact matches."""
        found = [i for i, column in enumerate(self.columns) if column.strip() == name.strip()]
        found = found or [i for i, column in enumerate(self.columns) if fold(column) == fold(name)]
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
        return found
