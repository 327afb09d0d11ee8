"""What every kind of table offers: its columns, SQL to read them, and where a row is."""

import codecs
import contextlib
import difflib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb

from rto_tf.base.messages import InputError, Message, listing
from rto_tf.cli.tables.workspace import Workspace, reason


def fold(name: str) -> str:
    """Returns a column's name without regard to case, or to how its words are joined."""
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip()


@dataclass(frozen=True)
class TextFile:
    """Text in some encoding. The user calls it `name`, and `path` may be an unpacked copy."""

    name: Path
    path: Path
    encoding: str

    def is_plain(self, bom: bool = False) -> bool:
        """Says whether it is UTF-8, with no byte-order mark unless `bom` allows one."""
        with self.path.open("rb") as stream:
            is_allowed = bom or stream.read(3) != codecs.BOM_UTF8
        return is_allowed and codecs.lookup(self.encoding).name == "utf-8"

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yields each line and its number, with one kind of line end."""
        number = 1
        with (
            contextlib.suppress(UnicodeError),
            self.path.open(encoding=self.encoding, errors="surrogateescape") as stream,
        ):
            for line in stream:
                line.encode()  # Fails on the line that has a stray byte, and not on its block.
                yield number, line.removeprefix("\ufeff")
                number += 1
            return
        raise InputError(
            "{file}, line {line:,}: this is not UTF-8 or other text that reads as {encoding}. Save "
            "the file as UTF-8, or name its encoding, as in {@encoding:cp1252}. If it is an "
            "archive, unpack it first.",
            file=self.name,
            line=number,
            encoding=self.encoding,
        )


class InputTable(ABC):
    """A file of rows. Users' column names never enter a query as names, only by position."""

    columns: list[str]
    #: SQL that selects every row, in order.
    relation: str
    #: The separator of a text table; None for a format whose values have types.
    delimiter: str | None = None
    #: Whether the file is a workbook, or is in one of the encodings that spreadsheets use.
    from_spreadsheet = False
    #: What a message says of a cell that gives no value.
    no_value = "the cell is empty"
    #: Whether `relation` is known to hold nothing but the rows, as it does after `tidy`.
    is_tidy = True

    def __init__(self, name: Path | str, space: Workspace) -> None:
        self.name = name
        self.space = space

    def value(self, column: int) -> str:
        """Returns SQL for a column of `relation`, in the file's own type."""
        return f"c{column}"

    def text(self, column: int) -> str:
        """Returns SQL for a column of `relation`, as text."""
        return self.value(column)

    def literal(self, column: int) -> str:
        """Returns SQL for a column as the file spells it, with any sign that a cell is text."""
        return f"c{column}"

    def is_text(self, column: int) -> str:
        """Returns SQL for whether the file itself says that a cell is text."""
        return "false"

    def is_local(self, column: int) -> str:
        """Returns SQL for whether a cell may follow a country in which 1.234 is over a thousand."""
        return str(self.delimiter is not None)

    def sql_type(self, column: int) -> str | None:
        """Returns the type that the file declares for a column, if it declares one."""
        return None

    @abstractmethod
    def place(self, row: int) -> str:
        """Returns where a person finds the row with this index, such as "line 12"."""

    def tidy(self) -> None:
        """Reads the table from a tidy copy from now on, or raises the error at a bad line."""
        self.is_tidy = True

    def refusal(self, cause: str) -> InputError:
        """Returns the error for a tidy table that cannot be read."""
        return InputError("{file} could not be read: {cause}", file=self.name)

    def scan(self, statement: Callable[[str], str], task: str) -> None:
        """Runs a statement on the relation: where the file is if it can, and else on a copy."""
        try:
            self.space.run(statement(self.relation), task)
        except (duckdb.InvalidInputException, duckdb.ConversionException) as error:
            if self.is_tidy:
                raise self.refusal(reason(error)) from None
            self.tidy()
            self.scan(statement, task)

    def at(self, row: int) -> str:
        """Returns the file's name and a row's place in it."""
        return f"{self.name}, {self.place(row)}"

    def find(self, name: str, flag: str) -> list[int]:
        """Returns the positions of the columns called `name`, preferring exact matches."""
        exact = [i for i, column in enumerate(self.columns) if column.strip() == name.strip()]
        positions = exact or [
            i for i, column in enumerate(self.columns) if fold(column) == fold(name)
        ]
        if not positions:
            names = [column.strip() for column in self.columns]
            close = difflib.get_close_matches(name, names, n=1)
            raise InputError(
                "{file} has no column {name!r} ({flag}). {hint}Its columns are: {names}.",
                file=self.name,
                hint=Message("Did you mean {name!r}? ", name=close[0]) if close else "",
                names=listing(names, most=200),
            )
        return positions
