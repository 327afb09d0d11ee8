"""Writes a result's facts and tables as text for a terminal."""

import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rto_tf.data.display import MOST, WIDTH, figure, group_label, table
from rto_tf.review import wording
from rto_tf.review.figures import (
    AuditFigures,
    ChangeFigures,
    LogFigures,
    MeasurementFigures,
    attribute_of,
)
from rto_tf.review.sections import Column, Fact, NumberWording, Section, Table, shown_on

_AUDITED_ROWS = {
    True: "held-out rows",
    False: "the fit rows",
    None: "rows not stated to be held out",
}
# What a table leaves for its names and their margins.
_ROOM_FOR_NAMES = 20
_LONGEST_TITLE = 20
_LINES_IN_CELL = 2
_LONGEST_CELL = 68


def measurement_text(measurement: MeasurementFigures) -> str:
    """Returns the figures and the tables, for each attribute and for the groups as given."""
    lines = [f"Measurement of {measurement.settings.subject}"]
    lines += _facts(wording.measurement_facts(measurement))
    sections = list(map(wording.attribute_section, [*measurement.by.values(), measurement]))
    for section in sections:
        lines += ["", *_section(section)]
    columns = (column for s in sections for each in s.tables for column in each.columns)
    if any(column.content == "p_value" for column in columns):
        lines += ["", wording.UNADJUSTED]
    return _wrapped(lines)


def log_text(log: LogFigures) -> str:
    """Returns the whole log's measurement, and a row for each period."""
    title = f"By {attribute_of(log.whole)}, each {log.every} up to {log.as_of}:"
    periods = _table(wording.period_table(log), most=None)
    return "\n".join([measurement_text(log.whole), "", title, *periods])


def audit_text(audit: AuditFigures) -> str:
    """Returns the main figures, a row for each group, and the same by other attributes."""
    lines = [f"Audit on {_AUDITED_ROWS[audit.held_out]}", *_facts(wording.audit_facts(audit))]
    for section in wording.policy_sections(audit):
        tables = shown_on("terminal", section.tables)
        # The plain rates follow the figures with no title.
        if tables and section.title and tables[0].id != "rates":
            lines += ["", f"{section.title}:"]
        lines += _tables(tables)
    for name, after in audit.after.by.items():
        lines += ["", *_section(wording.attribute_section(after, audit.before.by[name]))]
    return _wrapped(lines)


def changes_text(changes: ChangeFigures) -> str:
    """Returns the shares that change, a row for each group, and each group's rules."""
    lines = [f"Changes from policy {changes.old.id} to {changes.new.id}"]
    lines += [*_facts(wording.changes_facts(changes)), *changes.differences, ""]
    lines += [*_tables(list(wording.changes_tables(changes))), "", "Rules:"]
    for group, figures in itertools.islice(changes.groups.items(), MOST):
        lines.append(f"  {wording.name_of(group)}")
        lines += [f"    {rule}" for rule in wording.rule_changes(figures)]
    return _wrapped(lines)


class _FourDigits(NumberWording):
    def number(self, unit: str, value: float | None) -> str:
        if value is None:
            return "?" if unit == "count" else "none"
        if unit == "count":
            return f"{value:,.0f}"
        if unit in ("expected_count", "shortfall"):
            return f"{value:,.1f}".removesuffix(".0")
        if unit in ("share", "group_share"):
            return f"{value:.2%}"
        if unit == "outcome_share":
            return f"{value:.4f}"
        if unit == "p_value" and value == 0:
            return "<1e-300"
        return figure(value)


_WORDING = _FourDigits()


def _wrapped(lines: Iterable[str]) -> str:
    """Joins lines, and breaks those that are over `WIDTH`."""

    def fitted(line: str) -> str:
        indent = "         " if line.startswith(" ") else ""
        return line if len(line) <= WIDTH else textwrap.fill(line, WIDTH, subsequent_indent=indent)

    return "\n".join(map(fitted, lines))


def _facts(facts: Iterable[Fact]) -> list[str]:
    return [_WORDING.text_of(fact.message) for fact in shown_on("terminal", list(facts))]


def _section(section: Section) -> list[str]:
    tables = shown_on("terminal", section.tables)
    return [f"{section.title}:", *_facts(section.facts), *_tables(tables)]


def _tables(tables: Sequence[Table]) -> Iterator[str]:
    for place, each in enumerate(tables):
        if place:
            yield ""
        if each.caption:
            yield each.caption
        yield from _table(each)


def _table(source: Table, most: int | None = MOST) -> Iterator[str]:
    """Yields a table's first `most` rows. Columns that do not fit side by side go underneath."""
    names = list(itertools.islice(source.names, most))
    columns = shown_on("terminal", source.columns)
    # Each of these lists has a title, and then a text for each row.
    texts = [
        [
            _title(column),
            *("" if name.is_blank else _cell(column, k) for k, name in enumerate(names)),
        ]
        for column in columns
    ]
    # The last column is set to the left. It takes any words, and each row's mark.
    ends = ["", *(name.mark for name in names)]
    if columns[-1].content in ("text", "lines"):
        ends = [f"{text}  {mark}".strip() for text, mark in zip(texts.pop(), ends, strict=True)]
    firsts = [source.names_title, *(name.text for name in names)]
    for place, block in enumerate(_blocks(texts, WIDTH - _ROOM_FOR_NAMES - _width(ends))):
        if place:
            yield ""
        header, *rows = zip(firsts, *block, ends, strict=True)
        yield from map(str.rstrip, table(header, rows, len(source.names), most))


def _blocks(columns: list[list[str]], room: int) -> list[list[list[str]]]:
    """Splits columns into the fewest blocks of about one size that each fit the room."""
    for count in range(1, len(columns)):
        size = math.ceil(len(columns) / count)
        blocks = [columns[start : start + size] for start in range(0, len(columns), size)]
        if all(sum(_width(column) + 2 for column in block) <= room for block in blocks):
            return blocks
    return [[column] for column in columns]


def _width(texts: Sequence[str]) -> int:
    return max(map(len, texts))


def _title(column: Column) -> str:
    return group_label(column.title)[:_LONGEST_TITLE] if column.is_verbatim else column.title


def _cell(column: Column, row: int) -> str:
    value = column.values[row]
    if column.content == "text":
        return value
    if column.content == "lines":
        text = ", ".join(map(_WORDING.text_of, value[:_LINES_IN_CELL]))
        if len(value) > _LINES_IN_CELL or len(text) > _LONGEST_CELL:
            return f"{text[:_LONGEST_CELL]} ..."
        return text
    text = _WORDING.number(column.content, value)
    if column.before is not None:
        text = f"{_WORDING.number(column.content, column.before[row])} to {text}"
    note = column.note
    if note is not None and note.only != "page" and note.values[row] is not None:
        text += " " + note.title.format(_WORDING.number(note.content, note.values[row]))
    return text
