"""How each kind of outcome appears in a file: the columns that are read or added."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from rto_tf.base.messages import InputError, Message
from rto_tf.cli.tables.table import fold
from rto_tf.data.columns import Coded
from rto_tf.data.outcomes import Classes, Outcome, Tiers, Value, YesOrNo, numbered

#: What the cells of a column of labels or decisions hold. A tier is named as a class is.
Cells = Literal["yes or no", "class", "number"]

_WORD = re.compile(r"[^\W\d]+|\d+")


class OutcomeColumns:
    """The columns of a yes or no. The other kinds of outcome override what differs."""

    labels: ClassVar[Cells] = "yes or no"
    decisions: ClassVar[Cells] = "yes or no"
    #: How `apply` names the one figure that it prints, given the `rates` that are compared.
    gap_title: ClassVar[str] = "gap in {rates}"
    ratio_title: ClassVar[str] = "ratio of favourable {rates}"

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome

    def check_scores(self, columns: Sequence[str], is_fitted: bool) -> None:
        """Refuses columns of scores that are too many, too few or out of order."""
        if len(columns) > 1:
            raise InputError(
                "{@scores} names {columns!l}, and {@score_type:{kind}} takes one column. {remedy}",
                kind=self._outcome.scale.name,
                remedy=Message(
                    "Give the one that the policy was fitted for."
                    if is_fitted
                    else "For a column per class, pass {@score_type:multiclass}."
                ),
            )

    def check_key(self) -> None:
        """Refuses a column of keys, if there are no draws for it to fix."""

    def answer_types(self) -> dict[str, str]:
        """Returns the SQL type of each column of predictions and decisions, with no prefix."""
        return {"prediction": "DOUBLE", "decision": "BIGINT"}

    def reason_types(self) -> dict[str, str]:
        """Returns the same for the columns that say how an answer came about."""
        return dict.fromkeys(["base", "ramp_start", "ramp_end", "draw"], "DOUBLE")

    def spread(self, column: str, values: np.ndarray) -> dict[str, Any]:
        """Returns predictions, or the ends of ramps, as the columns that hold them."""
        return {column: values}

    def named(self, answers: np.ndarray) -> Coded | np.ndarray:
        """Returns answers as they are written."""
        return answers

    def in_words(self, answer: int) -> str | int:
        """Returns one answer as a message shows it."""
        return answer


class _ValueColumns(OutcomeColumns):
    labels = "number"

    def check_key(self) -> None:
        raise InputError("A regression policy makes no decisions, so leave {@keys} out.")

    def answer_types(self) -> dict[str, str]:
        return {"prediction": "DOUBLE"}

    def reason_types(self) -> dict[str, str]:
        return {"base": "DOUBLE"}


class _ColumnsOfSeveral(OutcomeColumns):
    """Each tier or class has a column of chances. Answers go by name, if the user gave names."""

    decisions = "class"

    def answer_types(self) -> dict[str, str]:
        chances = dict.fromkeys(self._titles("prediction"), "DOUBLE")
        return {**chances, "decision": self._answer_type}

    def spread(self, column: str, values: np.ndarray) -> dict[str, Any]:
        return dict(zip(self._titles(column), values.T, strict=True))

    def named(self, answers: np.ndarray) -> Coded | np.ndarray:
        return Coded(answers.astype(np.int64), self._outcome.names) if self._has_names else answers

    def in_words(self, answer: int) -> str | int:
        return repr(self._outcome.names[answer]) if self._has_names else answer

    @property
    def _has_names(self) -> bool:
        return self._outcome.names != numbered(self._outcome.count)

    @property
    def _answer_type(self) -> str:
        return "VARCHAR" if self._has_names else "BIGINT"

    def _titles(self, column: str) -> list[str]:
        """Returns a title for each tier or class. A ramp goes by the tier that it leads into."""
        names = self._outcome.names if column == "prediction" else self._outcome.names[1:]
        return [f"{column}_{name}" for name in names]


class _TierColumns(_ColumnsOfSeveral):
    gap_title = "largest gap in {rates} at any cutoff"
    ratio_title = "lowest ratio of favourable {rates} at any cutoff"

    def reason_types(self) -> dict[str, str]:
        numbers = [*self._titles("ramp_start"), *self._titles("ramp_end"), "draw"]
        return {"base": self._answer_type, **dict.fromkeys(numbers, "DOUBLE")}


class _ClassColumns(_ColumnsOfSeveral):
    labels = "class"
    gap_title = "largest gap in {rates} of any class"
    ratio_title = "lowest ratio of favourable {rates} of any class"

    def reason_types(self) -> dict[str, str]:
        return {"base": self._answer_type, "draw": "DOUBLE"}

    def check_scores(self, columns: Sequence[str], is_fitted: bool) -> None:
        names = self._outcome.names
        are_distinct = len({column.strip() for column in columns}) == len(columns)
        are_enough = len(columns) == len(names) if names else len(columns) >= 2
        if not (are_distinct and are_enough):
            raise InputError(
                "Give {@scores} once for each of {classes}, with another column each time; got "
                "{columns!l}.",
                classes=Message("the classes {names!l}") if names else "two or more classes",
            )
        places = {fold(name): place for place, name in enumerate(names)}
        order = [_place_named_by(column, places) for column in columns]
        in_order = list(range(len(columns)))
        if sorted(order) == in_order and order != in_order:
            raise InputError(
                "{@scores} names {columns!l}, but the classes are in the order {names!l}. Give the "
                "columns in that order."
            )


def _place_named_by(column: str, places: dict[str, int]) -> int:
    """Returns the class that a title such as p_cat ends in, or -1. The longest name wins."""
    title = fold(column)
    endings = (title[word.start() :] for word in _WORD.finditer(title))
    return next((places[ending] for ending in endings if ending in places), -1)


_COLUMNS: dict[type[Outcome], type[OutcomeColumns]] = {
    YesOrNo: OutcomeColumns,
    Value: _ValueColumns,
    Tiers: _TierColumns,
    Classes: _ClassColumns,
}


def columns_of(outcome: Outcome) -> OutcomeColumns:
    """Returns how this outcome appears in a file."""
    return _COLUMNS[type(outcome)](outcome)
