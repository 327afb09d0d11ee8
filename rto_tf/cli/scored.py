"""A file of scored rows, checked and handed to the library in batches or as one sample."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rto_tf.base.messages import InputError, Message
from rto_tf.cli.names import check_keys, class_values, feature_dtype, group_values, yes_or_no
from rto_tf.cli.roles import ColumnFlags, Roles
from rto_tf.cli.tables import staged
from rto_tf.cli.tables.columns import MISSING_MARKS, ColumnSpec
from rto_tf.cli.tables.opening import open_table
from rto_tf.cli.tables.spool import Keys
from rto_tf.cli.tables.staged import Staged
from rto_tf.cli.tables.workspace import workspace
from rto_tf.data.columns import Coded
from rto_tf.data.groups import parts_of, read_groups
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Sample
from rto_tf.data.scales import LARGEST, SUM_SLACK
from rto_tf.policy.accumulator import FitAccumulator
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.review.audit import AuditAccumulator, read_attributes
from rto_tf.review.predicted import check_class_labels, class_names

# A longer file is read in batches, more than once, so that memory does not grow with it.
MAX_EXACT_ROWS = 2_000_000
# No bucket can stand for the scores of classes, so they are all held, up to rows × classes of this.
MAX_CLASS_SCORES = 50_000_000


@dataclasses.dataclass(frozen=True)
class FileBatch:
    """Consecutive rows of a file, before the library has checked them.

    They run from the row with index `start`. Days count from 1970-01-01."""

    start: int
    scores: np.ndarray
    groups: dict[str, Coded | np.ndarray]
    by: dict[str, Coded | np.ndarray]
    labels: Coded | np.ndarray | None
    weights: np.ndarray | None
    keys: Keys | np.ndarray | None
    days: np.ndarray | None
    counts: np.ndarray | None


class ScoredFile:
    """The rows of a file, fit for `options`. A policy also supplies the groups' names."""

    def __init__(
        self,
        rows: Staged,
        roles: Roles,
        reading: ColumnFlags,
        options: Options,
        policy: Policy | None,
    ) -> None:
        self.rows = rows
        self._roles = roles
        self._by_regrouping = reading.by_regrouping
        if options.outcome.scale.has_columns and reading.decision and not options.outcome_names:
            spelled = (
                c and [n.value for n in rows.names[c]] for c in (*roles.outcomes, roles.label)
            )
            decisions, labels = spelled
            labels = labels and [label for label in labels if label not in MISSING_MARKS]
            options = dataclasses.replace(options, outcome_names=class_names(decisions, labels))
        self.options, self._policy = options, policy
        self._check_ranges()
        known = {column: self._known(k, f) for k, (f, column) in enumerate(roles.groups.items())}
        self._names = {
            column: group_values(
                rows, column, known.get(column, ()), case_sensitive=reading.case_sensitive
            )
            for column in (*roles.groups.values(), *roles.by.values())
            if column.kind == "name"
        }
        if roles.label and options.outcome.scale.has_columns:
            if reading.decision:
                check_class_labels(
                    [n.value for n in rows.names[roles.label]], options.outcome.names
                )
            self._names[roles.label] = class_values(rows, roles.label, options.outcome.names)
        elif roles.label and roles.label.kind == "name":
            answers = yes_or_no(rows, roles.label, reading.positive_label)
            self._names[roles.label] = ["" if np.isnan(each) else f"{each:g}" for each in answers]
        self._answers = {}
        for column in (each for each in roles.outcomes if each.kind == "name"):
            if options.outcome.several:
                self._names[column] = class_values(rows, column, options.outcome.names)
            else:
                self._answers[column] = yes_or_no(rows, column, reading.positive_decision)
        self._person = roles.key if reading.person else None
        if roles.key and not self._person:
            check_keys(rows, roles.key)

    @property
    def feature_dtypes(self) -> tuple[str, ...]:
        """The type that each group feature has in the file."""
        return tuple(feature_dtype(self.rows, column) for column in self._roles.groups.values())

    @property
    def extent(self) -> tuple[float, float]:
        """The least and the greatest score."""
        least, most = zip(*map(self.rows.extent, self._roles.outcomes), strict=True)
        return min(least), max(most)

    def first_without_group(self) -> str | None:
        """Returns where the first empty group cell is, if there is one."""
        firsts = ((self.rows.first_empty(c), c) for c in self._roles.groups.values())
        empty = [(row, column) for row, column in firsts if row is not None]
        return self.rows.at(*min(empty, key=lambda found: found[0])) if empty else None

    def require_rows(self) -> None:
        """Refuses a file that has none."""
        if not self.rows.count:
            raise InputError("{name} has a header but no rows.", name=self.rows.table.name)

    def batches(
        self, task: str, size: int | None = None, by_person: bool = False
    ) -> Iterator[FileBatch]:
        """Yields every row: in order, or else with all of a person's rows in one batch.

        With `by_person`, a key that is there to fix the draws names a person too.
        """
        roles = self._roles
        person = roles.key if by_person else self._person
        most = MAX_EXACT_ROWS if person else min(staged.BATCH_ROWS, MAX_EXACT_ROWS)
        # Many classes make a row large.
        size = size or math.ceil(most / math.ceil(max(self.options.outcome.count, 1) / 4))
        for start, columns in self.rows.batches(task, size, person):
            columns |= {c: values.take(columns[c]) for c, values in self._answers.items()}
            columns |= {
                c: Coded(columns[c].astype(np.int64), values) for c, values in self._names.items()
            }
            groups, by = (
                {feature: columns[column] for feature, column in named.items()}
                for named in (roles.groups, roles.by)
            )
            scores = [columns[column] for column in roles.outcomes]
            optional = roles.label, roles.weight, roles.key, roles.day, roles.count
            values = (columns[column] if column else None for column in optional)
            stacked = np.column_stack(scores) if len(scores) > 1 else scores[0]
            yield FileBatch(start, stacked, groups, by, *values)

    def checked(self, by_person: bool = False) -> Iterator[Rows]:
        """Yields the rows in one batch or, past MAX_EXACT_ROWS, in several.

        `by_person` is as for `batches`.
        """
        self.require_rows()
        is_one = self.rows.count <= MAX_EXACT_ROWS or self.options.outcome.scale.needs_all_rows
        for batch in self.batches("Loading", self.rows.count if is_one else None, by_person):
            groups = read_groups(batch.groups, (), self.options.regrouping)
            yield Rows.read(
                batch.scores,
                groups,
                self.options.outcome,
                labels=batch.labels,
                sample_weight=batch.weights,
                keys=batch.keys if self._person or by_person else None,
                attributes=read_attributes(batch.by, self._by_regrouping, groups)
                if batch.by
                else {},
                labels_may_lack=True,
                keys_may_lack=by_person,
            )

    def sample_to_fit(self) -> Sample:
        """Returns points on which a fit is that on all the rows."""
        accumulator = FitAccumulator(self.options, self.checked)
        for rows in self.checked():
            accumulator.add(rows)
        return accumulator.result()

    def audited(self, policy: Policy) -> AuditAccumulator:
        """Returns an accumulator that has had all the rows."""
        accumulator = AuditAccumulator(policy, self.checked)
        for rows in self.checked():
            accumulator.add(rows)
        return accumulator

    def _known(self, place: int, feature: str) -> set[str]:
        """Returns the values of a group feature that the policy has a meaning for."""
        if self._policy is None:
            return set()
        merged = self.options.regrouping.merges.get(feature, ())
        return {*(parts_of(group)[place] for group in self._policy.groups), *merged}

    def _check_ranges(self) -> None:
        """Finds in the whole file, by line, what the library would find in one batch, by index."""
        outcome, rows = self.options.outcome, self.rows
        for column in self._roles.outcomes if outcome.scale.bounded else ():
            if column.kind == "number" and (
                outside := rows.outside(column, *outcome.scale.accepted)
            ):
                raise self._out_of_range(column, outside, self._advice(column, outside[2]))
        if (weight := self._roles.weight) and (outside := rows.outside(weight, 0, LARGEST)):
            raise self._out_of_range(weight, outside, "A weight is 0 or more.")
        are_chances = len(self._roles.outcomes) > 1 and outcome.scale.bounded
        for start, stop in rows.ranges() if are_chances else ():
            sums = functools.reduce(
                np.add, (rows.read(c, start, stop) for c in self._roles.outcomes)
            )
            if (is_off := abs(sums - 1) > SUM_SLACK).any():
                raise InputError(
                    "{at}: the scores add up to {total:.4g}, and not to 1. Give {@scores} once for "
                    "every class, from one softmax. For logits, fit with "
                    "{@score_type:multiclass_logit}.",
                    at=rows.table.at(start + int(is_off.argmax())),
                    total=sums[is_off.argmax()],
                )

    def _advice(self, column: ColumnSpec, outside: int) -> Message:
        """Says what to do about a column with so many scores out of range."""
        outcome, extent = self.options.outcome, self.rows.extent(column)
        is_suspect = outside > self.rows.count / 10
        # A range that the user stated is likelier to be right than a column that is far from it.
        advice = "" if is_suspect and outcome.scale.ranged else " {advice}{refit}"
        return Message(
            "With {@score_type:{name}}, scores lie in [{ends[0]:g}, {ends[1]:g}]."
            + " This column runs from {extent[0]:g} to {extent[1]:g}, so check first that "
            "{@scores} names the right one." * is_suspect + advice,
            name=outcome.scale.name,
            ends=outcome.scale.domain,
            extent=extent,
            advice=outcome.scale.advice(*extent),
            refit=" Those are flags of `fit`, so fit the policy again." if self._policy else "",
        )

    def _out_of_range(
        self, column: ColumnSpec, outside: tuple[Any, ...], rule: Message | str
    ) -> InputError:
        row, value, count = outside
        return InputError(
            "{at}: {value:.9g} is out of range ({count:,} of {total:,} rows are). {rule}",
            at=self.rows.at(row, column),
            value=value,
            count=count,
            total=self.rows.count,
        )


@contextmanager
def open_scored(
    path: Path,
    reading: ColumnFlags,
    options: Options,
    policy: Policy | None = None,
    *,
    streams: bool = False,
) -> Iterator[ScoredFile]:
    """Reads and checks a file.

    Pass `policy` for rows that it will be applied to, and `streams` if `checked` is not needed.
    """
    roles = Roles.of(reading, options, policy)

    def check_size(rows: int) -> None:
        if (
            options.outcome.scale.has_columns
            and not streams
            and rows * options.outcome.count > MAX_CLASS_SCORES
        ):
            raise InputError(
                "{file} has over {most:,} rows, the most that can be held in memory for {count:,} "
                "classes. Pass a random sample of the rows.",
                file=path,
                most=MAX_CLASS_SCORES // options.outcome.count,
                count=options.outcome.count,
            )

    with workspace(path) as space:
        names = [column.name for column in roles.columns]
        table = open_table(path, names, space, reading.encoding, reading.sheet)
        rows = Staged(table, roles.columns, reading.decimal, check_size)
        yield ScoredFile(rows, roles, reading, options, policy)
