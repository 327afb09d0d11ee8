"""Which column of a file plays which part, by a command's flags."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rto_tf.base.messages import InputError, Message
from rto_tf.cli.tables.columns import ColumnSpec
from rto_tf.cli.tables.table import fold
from rto_tf.data.regrouping import NO_REGROUPING, Regrouping
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy

_WORD = re.compile(r"[^\W\d]+|\d+")


@dataclasses.dataclass(frozen=True)
class ColumnFlags:
    """The flags that say what to read from a file, and how.

    Attributes:
        key, person: A column of ids: to fix each row's draw, or to count people and not rows.
        by, by_regrouping: Attributes to measure by, besides the groups.
        labels_may_lack: Whether a row may have no label.
    """

    score: Sequence[str]
    groups: Sequence[str]
    decision: str | None = None
    positive_decision: Sequence[str] = ()
    label: str | None = None
    positive_label: Sequence[str] = ()
    weight: str | None = None
    count: str | None = None
    key: str | None = None
    person: str | None = None
    time: str | None = None
    time_format: str | None = None
    by: Sequence[str] = ()
    by_regrouping: Regrouping = NO_REGROUPING
    labels_may_lack: bool = False
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    case_sensitive: bool = False

    @classmethod
    def take(cls, flags: dict[str, Any], **others: Any) -> "ColumnFlags":
        """Removes these flags from a command's arguments, and returns them."""
        names = [field.name for field in dataclasses.fields(cls) if field.name in flags]
        return cls(**{name: flags.pop(name) for name in names}, **others)

    def name_of(self, file: Path) -> str:
        """Returns what a report calls the rows."""
        return file.name if self.sheet is None else f"{file.name}, sheet {self.sheet}"

    def for_fit_rows(self) -> "ColumnFlags":
        """Returns the flags for a file that need not have the other attributes, or any ids."""
        return dataclasses.replace(self, by=(), person=None)


@dataclasses.dataclass(frozen=True)
class Roles:
    """The column that plays each part. `outcomes` hold scores or decisions."""

    outcomes: tuple[ColumnSpec, ...]
    groups: dict[str, ColumnSpec]
    by: dict[str, ColumnSpec]
    label: ColumnSpec | None
    weight: ColumnSpec | None
    key: ColumnSpec | None
    day: ColumnSpec | None
    count: ColumnSpec | None

    @classmethod
    def of(cls, reading: ColumnFlags, options: Options, policy: Policy | None) -> "Roles":
        """Checks that the flags go together, and returns the columns that they name."""
        regression = not options.outcome.decides
        if reading.positive_label and (
            regression or options.outcome.unordered or not reading.label
        ):
            raise InputError(
                "{@positive_label} needs {@labels}, and scores of a classifier that says yes or no."
            )
        if reading.decision is None:
            check_score_count(reading.score, options, is_fitted=policy is not None)
        if reading.key is not None and regression:
            raise InputError("A regression policy makes no decisions, so leave {@keys} out.")
        features = _features(reading, policy)
        options.regrouping.features_among(tuple(features))

        def column(name: str | None, flag: str, kind: Any, **more: Any) -> ColumnSpec | None:
            return None if name is None else ColumnSpec(name, flag, kind, **more)

        def attributes(names: dict[str, str], flag: str, regrouping: Regrouping) -> Any:
            return {
                feature: ColumnSpec(
                    name, flag, "number", may_lack=True, regrouping=regrouping.of(feature)
                )
                if feature in regrouping.bands
                else ColumnSpec(name, flag, "name", regrouping=regrouping.of(feature))
                for feature, name in names.items()
            }

        label_kind = "number" if regression else "name"
        scores = tuple(ColumnSpec(name, "--score", "number") for name in reading.score)
        return cls(
            scores or (ColumnSpec(reading.decision or "", "--decision", "name"),),
            attributes(features, "--group", options.regrouping),
            attributes({name: name for name in reading.by}, "--by", reading.by_regrouping),
            column(reading.label, "--label", label_kind, may_lack=reading.labels_may_lack),
            column(reading.weight, "--weight", "number"),
            column(reading.key or reading.person, "--key", "key"),
            column(reading.time, "--time", "day", time_format=reading.time_format),
            column(reading.count, "--count", "number"),
        )

    @property
    def columns(self) -> list[ColumnSpec]:
        """Every column that is read."""
        optional = self.label, self.weight, self.key, self.day, self.count
        return [*self.outcomes, *self.groups.values(), *self.by.values(), *filter(None, optional)]

    def reference(self, given: Sequence[str]) -> Any:
        """Returns the argument `reference` for each VALUE or COLUMN=VALUE of that flag."""
        attributes = {**self.groups, **self.by}
        features = {fold(n): f for f, column in attributes.items() for n in (column.name, f)}
        pairs = (value.partition("=") for value in given)
        named = {
            features[fold(n)]: value.strip()
            for n, _, value in pairs
            if fold(n) in features and value
        }
        if named and len(named) < len(given):
            raise InputError(
                "Give {@reference} as COLUMN=VALUE every time or never, and once for each column; "
                "got {given!l}."
            )
        return named or [value.strip() for value in given] or None


def check_score_count(columns: Sequence[str], options: Options, is_fitted: bool = False) -> None:
    """Refuses columns of scores that are not one for each class, in order, or else just one."""
    outcome = options.outcome
    if not outcome.unordered:
        if len(columns) > 1:
            raise InputError(
                "{@scores} names {columns!l}, and {@score_type:{kind}} takes one column. {remedy}",
                kind=outcome.scale.name,
                remedy=Message(
                    "Give the one that the policy was fitted for."
                    if is_fitted
                    else "For a column per class, pass {@score_type:multiclass}."
                ),
            )
        return
    if (
        not 2
        <= len({name.strip() for name in columns})
        == len(columns)
        == (outcome.count or len(columns))
    ):
        raise InputError(
            "Give {@scores} once for each of {classes}, with another column each time; got "
            "{columns!l}.",
            classes=Message("the classes {names!l}", names=outcome.names)
            if outcome.names
            else "two or more classes",
        )
    # Columns such as p_cat and p_dog show which class they hold. The longest name that fits wins.
    places = {fold(name): place for place, name in enumerate(outcome.names)}
    endings = ((fold(c)[m.start() :] for m in _WORD.finditer(fold(c))) for c in columns)
    order = [next((places[end] for end in ends if end in places), -1) for ends in endings]
    if order != sorted(order) == list(range(len(columns))):
        raise InputError(
            "{@scores} names {columns!l}, but the classes are in the order {names!l}. Give the "
            "columns in that order.",
            names=outcome.names,
        )


def _features(reading: ColumnFlags, policy: Policy | None) -> dict[str, str]:
    """Returns the file's column for each group feature."""
    given = list(reading.groups)
    if len(set(given)) < len(given):
        raise InputError("{@groups} names a column twice: {names!l}. Give each once.", names=given)
    if policy is None:
        return {name: name for name in given}
    features = policy.group_features
    if not features and len(given) != 1:
        raise InputError("The policy does not name its group column. Name it with one {@groups}.")
    if features and given and len(given) != len(features):
        raise InputError(
            "The policy's groups are by {features!l}. Give {@groups} once for each of those, or "
            "not at all."
        )
    if not features or not given:
        return {name: name for name in features or given}
    # Columns that are named as in the policy go by name, and the others in order.
    named = {fold(name): name for name in given if fold(name) in map(fold, features)}
    others = (name for name in given if name not in named.values())
    return {feature: named.pop(fold(feature), "") or next(others) for feature in features}
