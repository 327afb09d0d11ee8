"""A log of decisions, measured period by period."""

import dataclasses
import datetime
import itertools
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

from rto_tf.base.messages import InputError, Message
from rto_tf.base.types import Group
from rto_tf.data.display import figure, table
from rto_tf.data.sample import FEW_ROWS
from rto_tf.review.findings import Tallies, measurement_from
from rto_tf.review.measurement import GroupMeasurement, Measurement
from rto_tf.review.verdict import Limit, Verdict, worst
from rto_tf.review.wording import attribute_of
from rto_tf.stats.gaps import bound_of, gap_of

Every = Literal["day", "week", "month", "quarter", "year"]

_DAY = datetime.timedelta(days=1)
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_LONGEST = {"day": 1, "week": 7, "month": 31, "quarter": 92, "year": 366}
_MOST_PERIODS = 5000


def start_of(day: datetime.date, every: Every) -> datetime.date:
    """Returns the first day of a day's period. A week starts on Monday."""
    if every in _MONTHS:
        return day.replace(month=day.month - (day.month - 1) % _MONTHS[every], day=1)
    return day - _DAY * day.weekday() if every == "week" else day


@dataclasses.dataclass(frozen=True)
class Period:
    """One period, which may have no rows. It is full if it has ended and the log covers it."""

    start: datetime.date
    end: datetime.date
    full: bool
    found: Measurement | None


@dataclasses.dataclass(frozen=True)
class Log:
    """The measurement of a whole log, and of each period up to the day `as_of`.

    Attributes:
        judged: The last period that has ended.
        in_progress: The one that has not, if it has rows.
        doubts: Why the rows of `judged` cannot show that a limit is met.
        compares: What the gaps in a table are of.
    """

    whole: Measurement
    every: Every
    as_of: datetime.date
    periods: list[Period]
    judged: Period
    in_progress: Period | None
    doubts: tuple[Message, ...]
    compares: Sequence[str] = ("rate",)

    @classmethod
    def of(
        cls,
        whole: Measurement,
        every: Every,
        tallies: Mapping[datetime.date, Tallies],
        days: Collection[datetime.date],
        as_of: datetime.date,
    ) -> "Log":
        """Measures each period's tallies, which go by its first day.

        `days` are those with rows. Neither they nor the tallies go past `as_of`.
        """
        calendar = _Calendar(days, as_of, every)

        def period(start: datetime.date, end: datetime.date) -> Period:
            found = measurement_from(tallies[start], whole.settings) if start in tallies else None
            is_full = calendar.has_ended(start, end) and calendar.covers(start, end)
            return Period(start, end, is_full, found)

        periods = [period(*span) for span in _spans(calendar.first, calendar.last, every) if days]
        start, end = _span_of(as_of, every)
        while not calendar.has_ended(start, end):
            start, end = _span_of(start - _DAY, every)
        judged = next((each for each in periods if each.start == start), period(start, end))
        in_progress = periods[-1] if periods and periods[-1].start > start else None
        if judged not in periods:
            periods = sorted([*periods, judged], key=lambda each: each.start)
        doubts = (*_doubts(judged, periods, whole, calendar), *whole.doubts)
        return cls(whole, every, as_of, periods, judged, in_progress, doubts)

    def judge(self, **limits: Any) -> Verdict:
        """Returns the verdict on the last period that ended. The one after it can only breach."""
        found = (self.judged.found or self.whole).doubting(self.doubts)
        if self.judged.found:
            found = found.doubting_labels(self.whole.label_doubt)
        verdict = found.judge(**limits)
        if self.judged.found is None:
            empty = {
                name: Limit(status="undecided", limit=each.limit, message=self.doubts[0])
                for name, each in verdict.limits.items()
            }
            verdict = dataclasses.replace(verdict, limits=empty, compared_share=0.0)
        dated = self._dated(verdict, self.judged, f"last {self.every} that ended")
        if self.in_progress and self.in_progress.found:
            now = self.in_progress.found.judge(**limits)
            for name, each in self._dated(now, self.in_progress, f"current {self.every}").items():
                if each.status == "breached":
                    dated[name] = worst([dated[name], each])
        return dataclasses.replace(verdict, limits=dated)

    @property
    def gap_title(self) -> str:
        """What a table calls the gap."""
        names = " or ".join(f"{name.replace('_', ' ')}s" for name in self.compares)
        return "gap" if names == "rates" else f"gap in {names}"

    def figures_of(self, found: Measurement | None) -> dict[str, float | None]:
        """Returns a period's rate, its gap in what is compared, its ratio, and their bounds."""
        figures = {
            name: getattr(found, name, None)
            for name in ("rate", "gap", "gap_bound", "ratio", "ratio_bound")
        }
        if found and "rate" not in self.compares:
            known = all(getattr(found, f"{name}_gap") is not None for name in self.compares)
            figures["gap"] = gap_of(found.compare(self.compares)) if known else None
            figures["gap_bound"] = bound_of(found.compare(self.compares)) if known else None
        return figures

    def remark_on(self, period: Period) -> str:
        """Returns what a table says beside a period."""
        if period is self.in_progress:
            return "in progress"
        return "judged" if period is self.judged else "" if period.full else "not full"

    def _dated(self, verdict: Verdict, period: Period, which: str) -> dict[str, Limit]:
        template = "In the {which}, {period.start} to {period.end}: {message}"
        return {
            name: dataclasses.replace(
                each, message=Message(template, which=which, period=period, message=each.message)
            )
            for name, each in verdict.limits.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """Returns the whole log's measurement and the periods, as `json.dumps` accepts them."""
        periods = [
            {
                "start": period.start.isoformat(),
                "end": period.end.isoformat(),
                "full": period.full,
                "judged": period is self.judged,
                "measurement": period.found and period.found.to_dict(),
            }
            for period in self.periods
        ]
        return {
            **self.whole.to_dict(),
            "every": self.every,
            "as_of": self.as_of.isoformat(),
            "periods": periods,
        }

    def __str__(self) -> str:
        names = {"rate": "rate", "gap": self.gap_title, "gap_bound": "at most"}
        names |= (
            {}
            if self.whole.settings.outcome.unordered
            else {"ratio": "ratio", "ratio_bound": "at least"}
        )
        if self.whole.classes:
            del names["rate"]
        rows = (
            [
                str(period.start),
                f"{period.found.rows if period.found else 0:,}",
                *map(figure, map(self.figures_of(period.found).get, names)),
                self.remark_on(period),
            ]
            for period in self.periods
        )
        header = [f"{self.every} from", "rows", *names.values(), ""]
        lines = map(str.rstrip, table(header, rows, len(self.periods), None))
        title = f"By {attribute_of(self.whole)}, each {self.every} up to {self.as_of}:"
        return "\n".join([str(self.whole), "", title, *lines])


class _Calendar:
    """The days on which a log has rows, and those on which it can be expected to."""

    def __init__(self, days: Collection[datetime.date], as_of: datetime.date, every: Every) -> None:
        self.first, self.last = min(days, default=as_of), max(days, default=as_of)
        self._days, self._as_of = set(days), as_of
        # A weekday is closed only if the log has run through one without a row.
        spanned = _days_from(self.first, min(self.last, self.first + 6 * _DAY))
        closed = {day.weekday() for day in spanned} - {day.weekday() for day in days}
        self._closed = closed if days else set()
        # A pause of more than a period is an outage, or follows a stray date.
        steps = [
            len(self._open_days(earlier + _DAY, later))
            for earlier, later in itertools.pairwise(sorted(days))
            if (later - earlier).days <= _LONGEST[every]
        ]
        self._longest_pause = 1.5 * statistics.median_low(steps or [1])

    def has_ended(self, start: datetime.date, end: datetime.date) -> bool:
        """Says whether a period has open days, and all of them are past."""
        days = self._open_days(start, end)
        return bool(days) and days[-1] < self._as_of

    def covers(self, start: datetime.date, end: datetime.date) -> bool:
        """Says whether the log reaches both ends of a period, but for its usual pause."""
        days = self._open_days(start, end)
        beyond = sum(day < self.first for day in days), sum(day > self.last for day in days)
        return max(beyond) <= self._longest_pause

    def outage(self, start: datetime.date, end: datetime.date) -> list[datetime.date]:
        """Returns a period's open days in unusual pauses, if holidays cannot explain so many."""
        days = self._open_days(start, end)
        runs = (
            [*run]
            for has_rows, run in itertools.groupby(days, self._days.__contains__)
            if not has_rows
        )
        empty = [day for run in runs if len(run) > self._longest_pause for day in run]
        return empty if len(empty) > max(len(days) / 4, 2) else []

    def _open_days(self, start: datetime.date, end: datetime.date) -> list[datetime.date]:
        return [day for day in _days_from(start, end) if day.weekday() not in self._closed]


def _doubts(
    judged: Period, periods: list[Period], whole: Measurement, calendar: _Calendar
) -> Iterator[Message]:
    remedy = "Check that the log is complete, or judge another period with {@as_of}."
    if judged.found is None:
        yield Message("There are no rows, so no limit is met. " + remedy)
        return
    earlier = [each.found for each in periods if each.found and each.start < judged.start]
    rows = [(each.rows or 0) + (each.missing_rows or 0) for each in (judged.found, *earlier)]
    if earlier and rows[0] < (usual := statistics.median(rows[1:])) / 4:
        template = "There are {rows:,} rows, under a quarter of the usual {usual:,.0f}. "
        yield Message(template + remedy, rows=rows[0], usual=usual)
    elif not judged.full:
        template = "The log runs only from {first} to {last}. "
        yield Message(template + remedy, first=calendar.first, last=calendar.last)
    elif empty := calendar.outage(judged.start, judged.end):
        template = "There are no rows on {count} of its days, from {first} to {last}. "
        yield Message(template + remedy, count=len(empty), first=empty[0], last=empty[-1])
    if shrunken := earlier and _shrunken(judged.found, earlier):
        template = "The share of {groups!l} in the rows is under half of what it was. "
        yield Message(template + remedy, groups=shrunken)
    seen = {group for each in earlier for group in each.groups} - judged.found.groups.keys()
    if absent := [
        group for group, own in whole.groups.items() if group in seen and not own.left_out
    ]:
        yield Message(
            "There are no rows of {absent!l}, which the log has before. " + remedy, absent=absent
        )


def _shrunken(found: Measurement, earlier: list[Measurement]) -> list[Group]:
    """Returns the groups whose share has halved, by more than chance explains."""

    def has_halved(group: Group, own: GroupMeasurement) -> bool:
        shares = [each.groups[group].share if group in each.groups else 0 for each in earlier]
        usual = min(statistics.median(shares), shares[-1])
        expected = usual * sum(each.effective_rows or 0 for each in found.groups.values())
        is_compared = usual >= found.settings.min_share
        return is_compared and own.share < usual / 2 and expected >= FEW_ROWS

    return [group for group, own in found.groups.items() if has_halved(group, own)]


def _span_of(day: datetime.date, every: Every) -> tuple[datetime.date, datetime.date]:
    """Returns the first and the last day of a day's period."""
    start = start_of(day, every)
    return start, start_of(start + _DAY * _LONGEST[every], every) - _DAY


def _spans(
    first: datetime.date, last: datetime.date, every: Every
) -> list[tuple[datetime.date, datetime.date]]:
    """Returns the first and the last day of each period."""
    if (last - first).days / _LONGEST[every] > _MOST_PERIODS:
        raise InputError(
            "The log runs from {first} to {last}, which is too long for {@every:{every}}. Correct "
            "those dates if they are wrong, or choose a longer period."
        )
    spans = [_span_of(first, every)]
    while spans[-1][1] < last:
        spans.append(_span_of(spans[-1][1] + _DAY, every))
    return spans


def _days_from(start: datetime.date, end: datetime.date) -> list[datetime.date]:
    return [start + _DAY * k for k in range((end - start).days + 1)]
