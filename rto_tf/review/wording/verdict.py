"""A verdict in words: for each limit, a few short lines and the next step.

A `Verdict` prints itself with these, so they name only what they read of one.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from rto_tf.base.messages import Message
from rto_tf.data.display import figure

_ASKED = {
    "max_gap": "Gap at most",
    "min_ratio": "Ratio at least",
    "min_ratio_bound": "Ratio at least",
    "max_accuracy_drop": "Loss of accuracy at most",
    "max_error_increase": "Rise in error at most",
    "max_changed_share": "Share of changed answers at most",
}
_CHECKS = {
    "decisions": "Logged decisions must be the policy's",
    "held_out": "The fit must hold on held-out rows",
    "fit_rows": "The fit rows must be complete",
    "held_out_rows": "The held-out rows must be complete",
}
_SYMBOLS = {"points": " points", "share": "%"}


class LimitFigures(Protocol):
    """What the wording reads of a `Limit`."""

    @property
    def status(self) -> str: ...
    @property
    def limit(self) -> float | None: ...
    @property
    def estimate(self) -> float | None: ...
    @property
    def lower(self) -> float | None: ...
    @property
    def upper(self) -> float | None: ...
    @property
    def measured(self) -> str | None: ...
    @property
    def unit(self) -> str: ...
    @property
    def period(self) -> str | None: ...
    @property
    def finding(self) -> Message | None: ...
    @property
    def doubts(self) -> Sequence[Message]: ...
    @property
    def known(self) -> Sequence[Message]: ...
    @property
    def next_step(self) -> Message | None: ...
    @property
    def message(self) -> Message: ...


class VerdictFigures(Protocol):
    """What the wording reads of a `Verdict`."""

    @property
    def status(self) -> str: ...
    @property
    def headline(self) -> str: ...
    @property
    def scope(self) -> str: ...
    @property
    def assumptions(self) -> Sequence[str]: ...
    @property
    def limits(self) -> Mapping[str, LimitFigures]: ...


@dataclasses.dataclass(frozen=True)
class LimitWords:
    """What was asked, its status, what the rows show, and what to do."""

    asked: str
    status: str
    lines: list[str]
    next_step: str


def limits_in_words(verdict: VerdictFigures, word: Callable[[Message], str]) -> list[LimitWords]:
    """Returns each limit in words. `word` words a message for a surface."""
    return [
        LimitWords(
            asked=_asked(name, limit),
            status=limit.status,
            lines=list(_lines(limit, word)),
            # Each doubt ends with its remedy.
            next_step=" ".join(map(word, filter(None, [*limit.doubts, limit.next_step]))),
        )
        for name, limit in verdict.limits.items()
    ]


def _asked(name: str, limit: LimitFigures) -> str:
    if limit.limit is None:
        return _CHECKS.get(name, "Check of the model")
    if limit.unit in _SYMBOLS:
        return f"{_ASKED[name]} {limit.limit * 100:g}{_SYMBOLS[limit.unit]}"
    return f"{_ASKED[name]} {limit.limit:g}"


def _lines(limit: LimitFigures, word: Callable[[Message], str]) -> Iterator[str]:
    if limit.period:
        yield f"In {limit.period}:"
    if limit.estimate is None:
        yield word(limit.finding or limit.message)
    else:
        # A reader holds a ratio to a line such as four fifths, so it is never rounded up.
        rounding = math.floor if limit.unit == "ratio" else round
        symbol = _SYMBOLS.get(limit.unit, "")
        yield f"{limit.measured} is {_rounded(limit.estimate, limit.unit, rounding)}{symbol}."
        if limit.lower is not None and limit.upper is not None and limit.lower < limit.upper:
            low = _rounded(limit.lower, limit.unit, math.floor)
            high = _rounded(limit.upper, limit.unit, math.ceil)
            yield f"Its true value is in the range {low} to {high}{symbol}."
    yield from map(word, limit.known)


def _rounded(value: float, unit: str, rounding: Callable[[float], int]) -> str:
    if unit == "value":
        return figure(value)
    decimals = 4 if unit != "ratio" and 0 < abs(value) < 0.01 else 3
    value = rounding(round(value * 10**decimals, 6)) / 10**decimals
    return f"{value:.3f}" if unit == "ratio" else f"{value * 100:.{decimals - 2}f}"
