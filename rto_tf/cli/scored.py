"""A file of scored rows, checked and handed to the library in batches or as one sample."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rto_tf.cli.keys import check_keys
from rto_tf.cli.names import feature_dtype, group_values, label_values
from rto_tf.cli.tables.columns import Wanted
from rto_tf.cli.tables.opening import open_table
from rto_tf.cli.tables.staged import Staged
from rto_tf.cli.tables.table import fold
from rto_tf.cli.tables.workspace import workspace
from rto_tf.core.batches import sample_to_audit, sample_to_fit
from rto_tf.core.data.groups import parts_of, read_groups
from rto_tf.core.data.sample import Sample, read_sample
from rto_tf.core.data.scales import LARGEST
from rto_tf.core.messages import InputError, Message
from rto_tf.core.options import Options
from rto_tf.core.policy import Policy

# A longer file is read in batches, more than once, so that memory does not grow with it.
MAX_EXACT_ROWS = 2_000_000


@dataclasses.dataclass(frozen=True)
class Reading:
    """The flags that say what to read from a file, and how."""

    score: str
    groups: Sequence[str]
    label: str | None = None
    positive_label: str | None = None
    weight: str | None = None
    key: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    case_sensitive: bool = False

    @classmethod
    def take(cls, flags: dict[str, Any]) -> "Reading":
        """Removes these flags from a command's arguments, and returns them."""
        names = [field.name for field in dataclasses.fields(cls) if field.name in flags]
        return cls(**{name: flags.pop(name) for name in names})


@dataclasses.dataclass(frozen=True)
class Batch:
    """Consecutive rows, from the row with index `start`."""

    start: int
    scores: np.ndarray
    groups: dict[str, np.ndarray]
    labels: np.ndarray | None
    weights: np.ndarray | None
    keys: np.ndarray | None


class Scored:
    """The rows of a file, fit for `options`. A policy also supplies the groups' names."""

    def __init__(
        self,
        rows: Staged,
        roles: "_Roles",
        reading: Reading,
        options: Options,
        policy: Policy | None,
    ) -> None:
        self.rows = rows
        self._roles = roles
        self._options, self._policy = options, policy
        self._check_ranges()
        groups = policy.groups if policy else ()
        self._values = {
            column: group_values(
                rows,
                column,
                {parts_of(group)[i] for group in groups},
                case_sensitive=reading.case_sensitive,
            )
            for i, column in enumerate(roles.groups.values())
        }
        if roles.label and roles.label.kind == "name":
            self._values[roles.label] = label_values(rows, roles.label, reading.positive_label)
        if roles.key:
            check_keys(rows, roles.key)

    @property
    def feature_dtypes(self) -> tuple[str, ...]:
        return tuple(feature_dtype(self.rows, column) for column in self._roles.groups.values())

    def first_without_group(self) -> str | None:
        """Returns where the first empty group cell is, if there is one."""
        empty = [
            (name.first_row, column)
            for column in self._roles.groups.values()
            for name in self.rows.names[column]
            if not name.value
        ]
        return self.rows.at(*min(empty, key=lambda found: found[0])) if empty else None

    def batches(self, task: str, size: int | None = None) -> Iterator[Batch]:
        """Yields every row, in order."""
        roles = self._roles
        for start, columns in self.rows.batches(task, size):
            columns.update({c: values[columns[c]] for c, values in self._values.items()})
            groups = {feature: columns[column] for feature, column in roles.groups.items()}
            optional = (columns[c] if c else None for c in (roles.label, roles.weight, roles.key))
            yield Batch(start, columns[roles.score], groups, *optional)

    def sample(self) -> Sample:
        """Returns the rows or, past MAX_EXACT_ROWS, buckets that give the same result.

        With a policy that is the result of its audit, and without one that of a fit.
        """
        if not self.rows.count:
            raise InputError("{name} has a header but no rows.", name=self.rows.table.name)
        if self.rows.count <= MAX_EXACT_ROWS:
            (sample,) = self._samples(self.rows.count)
            return sample
        if self._policy is not None:
            return sample_to_audit(self._samples(), self._policy)
        return sample_to_fit(self._samples, self._options)

    def _samples(self, size: int | None = None) -> Iterator[Sample]:
        for batch in self.batches("Loading", size):
            groups, scale = read_groups(batch.groups), self._options.scale
            yield read_sample(batch.scores, groups, scale, batch.labels, batch.weights)

    def _check_ranges(self) -> None:
        """Finds in the whole file, by line, what the library would find in one batch, by index."""
        scale = self._options.scale
        checks = []
        if scale.bounded:
            low, high = scale.domain
            rule = Message(
                "With {@score_type=}{name}, scores lie in [{low:g}, {high:g}]. For logits or for "
                "a regression's outputs, fit with {@score_type:logit} or regression",
                name=scale.name,
                low=low,
                high=high,
            )
            checks.append((self._roles.score, *scale.accepted, rule))
        if self._roles.weight:
            checks.append((self._roles.weight, 0, LARGEST, Message("A weight is 0 or more")))
        for column, low, high, rule in checks:
            if outside := self.rows.outside(column, low, high):
                row, value, count = outside
                raise InputError(
                    "{at}: {value:.9g} is out of range ({count:,} of {total:,} rows are). {rule}.",
                    at=self.rows.at(row, column),
                    value=value,
                    count=count,
                    total=self.rows.count,
                    rule=rule,
                )


@contextmanager
def open_scored(
    path: Path, reading: Reading, options: Options, policy: Policy | None = None
) -> Iterator[Scored]:
    """Reads and checks a file. Pass `policy` for rows that it will be applied to."""
    roles = _Roles.of(reading, options, policy)
    with workspace(path) as space:
        names = [column.name for column in roles.columns]
        table = open_table(path, names, space, reading.encoding, reading.sheet)
        yield Scored(Staged(table, roles.columns, reading.decimal), roles, reading, options, policy)


@dataclasses.dataclass(frozen=True)
class _Roles:
    """The column that plays each part."""

    score: Wanted
    groups: dict[str, Wanted]
    label: Wanted | None
    weight: Wanted | None
    key: Wanted | None

    @classmethod
    def of(cls, reading: Reading, options: Options, policy: Policy | None) -> "_Roles":
        regression = not options.scale.decides
        if reading.positive_label is not None and (regression or reading.label is None):
            raise InputError("{@positive_label} needs {@labels}, and scores of a classifier.")
        if reading.key is not None and regression:
            raise InputError("A regression policy makes no decisions, so leave {@keys} out.")

        def column(name: str | None, flag: str, kind: Any) -> Wanted | None:
            return None if name is None else Wanted(name, flag, kind)

        return cls(
            Wanted(reading.score, "--score", "number"),
            {f: Wanted(name, "--group", "name") for f, name in _features(reading, policy).items()},
            column(reading.label, "--label", "number" if regression else "name"),
            column(reading.weight, "--weight", "number"),
            column(reading.key, "--key", "key"),
        )

    @property
    def columns(self) -> list[Wanted]:
        every = [self.score, *self.groups.values(), self.label, self.weight, self.key]
        return [column for column in every if column]


def _features(reading: Reading, policy: Policy | None) -> dict[str, str]:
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
            "not at all.",
            features=features,
        )
    if not features or not given:
        return {name: name for name in features or given}
    # Columns that are named as in the policy go by name, and the others in order.
    named = {fold(name): name for name in given if fold(name) in map(fold, features)}
    others = (name for name in given if name not in named.values())
    return {feature: named.pop(fold(feature), "") or next(others) for feature in features}
