"""A log of decisions, measured period by period."""

import dataclasses
import datetime
from collections.abc import Collection, Mapping
from typing import Any, Literal

from rto_tf.core.messages import InputError, Message
from rto_tf.core.printout import figure, table
from rto_tf.core.review.findings import measurement_of
from rto_tf.core.review.limits import Verdict, verdicts_on
from rto_tf.core.review.measure import Tallies
from rto_tf.core.review.measurement import Measurement, attribute_of

Every = Literal["day", "week", "month", "quarter", "year"]

_DAY = datetime.timedelta(days=1)
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_MOST_PERIODS = 5000


def start_of(day: datetime.date, every: Every) -> datetime.date:
    """Returns the first day of a day's period. A week starts on Monday."""
    if every in _MONTHS:
        return day.replace(month=day.month - (day.month - 1) % _MONTHS[every], day=1)
    return day - _DAY * day.weekday() if every == "week" else day


@dataclasses.dataclass(frozen=True)
class Period:
    """One period. It is full if it has ended and the log covers it. It may have no rows."""

    start: datetime.date
    end: datetime.date
    full: bool
    found: Measurement | None


@dataclasses.dataclass(frozen=True)
class Log:
    """The measurement of a whole log, and of each period from its first row to its last."""

    whole: Measurement
    every: Every
    periods: list[Period]

    @classmethod
    def of(
        cls,
        whole: Measurement,
        every: Every,
        tallies: Mapping[datetime.date, Tallies],
        days: Collection[datetime.date],
        today: datetime.date,
    ) -> "Log":
        """Measures each period's tallies, which go by its first day. `days` are those with rows."""
        first, last = min(days), max(days)
        # A log of working days covers a week by reaching its Friday.
        weekdays, periods = {day.weekday() for day in days}, []
        if len(days) < 5 or every == "day":
            weekdays = set(range(7))
        for start, end in _spans(first, last, every):
            open_days = [d for d in _days_from(start, end) if d.weekday() in weekdays]
            is_full = first <= open_days[0] and open_days[-1] <= last and end < today
            found = _measured(tallies[start], whole) if start in tallies else None
            periods.append(Period(start, end, is_full, found))
        return cls(whole, every, periods)

    @property
    def judged(self) -> Period | None:
        """The latest full period."""
        return next((period for period in reversed(self.periods) if period.full), None)

    def verdicts(self, **limits: Any) -> list[Verdict]:
        """Returns the verdict on each limit for the latest full period."""
        period, overall = self.judged, verdicts_on(self.whole, **limits)
        if period is None:
            finding = Message(
                "The log covers no full {every}, so no limit is met.", every=self.every
            )
            return [dataclasses.replace(v, met=False, finding=finding) for v in overall]
        compared = [group for group, found in self.whole.groups.items() if not found.left_out]
        absent = [g for g in compared if period.found is None or g not in period.found.groups]
        found = verdicts_on(period.found, **limits) if period.found else overall
        lack = Message("There are no rows of {absent!l}, so no limit is met.", absent=absent)

        def dated(verdict: Verdict) -> Verdict:
            is_lacking = absent and (verdict.met or period.found is None)
            finding = Message(
                "In the latest full {every}, {period.start} to {period.end}: {finding}",
                every=self.every,
                period=period,
                finding=lack if is_lacking else verdict.finding,
            )
            return dataclasses.replace(verdict, met=verdict.met and not absent, finding=finding)

        return list(map(dated, found))

    def to_dict(self) -> dict[str, Any]:
        """Returns the whole log's measurement and the periods, as `json.dumps` accepts them."""
        periods = [
            {
                "start": period.start.isoformat(),
                "end": period.end.isoformat(),
                "full": period.full,
                "measurement": period.found and period.found.to_dict(),
            }
            for period in self.periods
        ]
        return {**self.whole.to_dict(), "every": self.every, "periods": periods}

    def __str__(self) -> str:
        names = ("rate", "gap", "gap_bound", "ratio", "ratio_bound")
        rows = (
            [
                str(period.start),
                f"{period.found.rows if period.found else 0:,}",
                *(figure(getattr(period.found, name, None)) for name in names),
                "latest full" if period is self.judged else "" if period.full else "not full",
            ]
            for period in self.periods
        )
        header = [f"{self.every} from", "rows", "rate", "gap", "at most", "ratio", "at least", ""]
        lines = map(str.rstrip, table(header, rows, len(self.periods), None))
        title = f"By {attribute_of(self.whole)}, each {self.every}:"
        return "\n".join([str(self.whole), "", title, *lines])


def _measured(tallies: Tallies, whole: Measurement) -> Measurement:
    """Measures a period. The groups left out, and the faults of the labels, are the whole log's."""
    fault = whole.reasons.get("accuracy" if whole.terms.scale.decides else "error")

    def alone(name: str | None, like: Measurement) -> Measurement:
        return measurement_of(tallies[name], like.terms, {}, fault, set(like.left_out))

    by = {name: alone(name, like) for name, like in whole.by.items()}
    return dataclasses.replace(alone(None, whole), by=by)


def _spans(
    first: datetime.date, last: datetime.date, every: Every
) -> list[tuple[datetime.date, datetime.date]]:
    """Returns the first and the last day of each period."""
    longest = {"day": 1, "week": 7}.get(every) or 31 * _MONTHS[every]
    if (last - first).days / longest > _MOST_PERIODS or last.year > 9000:
        raise InputError(
            "The log runs from {first} to {last}, which is too long for {@every:{every}}. Correct "
            "those dates if they are wrong, or choose a longer period.",
            first=first,
            last=last,
            every=every,
        )
    spans, start = [], start_of(first, every)
    while start <= last:
        following = start_of(start + _DAY * longest, every)
        spans.append((start, following - _DAY))
        start = following
    return spans


def _days_from(start: datetime.date, end: datetime.date) -> list[datetime.date]:
    return [start + _DAY * k for k in range((end - start).days + 1)]
