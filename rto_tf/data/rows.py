"""One batch of checked columns. Every surface hands its rows to the library in this form."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rto_tf.base.messages import InputError
from rto_tf.base.types import ArrayLike, Bools, Floats, Group, Ints
from rto_tf.data import inputs
from rto_tf.data.columns import Texts, as_column, check_aligned, occurrences
from rto_tf.data.groups import BLANK, Groups, group_of, group_order
from rto_tf.data.outcomes import Outcome
from rto_tf.data.people import effective_sizes, number_persons, within_groups
from rto_tf.data.sample import Sample
from rto_tf.data.values import NoKey


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Rows:
    """Every row that a user gave, in order. Get one from `Rows.read`.

    Attributes:
        groups: Each row's true group, by which rates are compared.
        membership: The vector that a rule reads of each row, if it does not read the group.
        attributes: Other ways to group the same rows, by name.
        labels: NaN where a row has none.
        weights: What each row weighs, its count included; None if each weighs 1.
        counts: How many people each row stands for; None for 1.
        keys, persons: Each row's key as it was given, and its person's number.
    """

    scores: Floats
    groups: Groups
    membership: Floats | None = None
    attributes: Mapping[str, Groups] = dataclasses.field(default_factory=dict)
    labels: Floats | None = None
    weights: Floats | None = None
    counts: Floats | None = None
    keys: ArrayLike | None = None
    persons: Ints | None = None

    @classmethod
    def read(
        cls,
        scores: ArrayLike,
        groups: Groups,
        outcome: Outcome,
        *,
        membership: Floats | None = None,
        labels: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        keys: ArrayLike | None = None,
        attributes: Mapping[str, Groups] | None = None,
        positive_label: Any = None,
        labels_may_lack: bool = False,
        keys_may_lack: bool = False,
        no_key: NoKey = None,
    ) -> "Rows":
        """Checks a user's columns. The groups and any membership have been read already."""
        values = inputs.read_scores(scores, outcome)
        length = len(values)
        attributes = attributes or {}
        check_aligned(
            *(column for each in (groups, *attributes.values()) for column in each.columns),
            scores=scores,
            labels=labels,
            sample_weight=sample_weight,
            keys=keys,
            counts=counts,
        )
        inputs.check_length("groups", len(groups.codes), length)
        if membership is not None:
            inputs.check_length("group_chances", len(membership), length)
        weights = None if sample_weight is None else inputs.read_weights(sample_weight, length)
        if counts is not None:
            if keys is not None:
                raise InputError(
                    "{@keys} names one person for each row, and {@counts} says that a row stands "
                    "for several. Leave one of them out."
                )
            counts = inputs.read_counts(counts, length)
            weights = counts if weights is None else weights * counts
        if labels is not None:
            labels = inputs.read_labels(labels, length, outcome, positive_label, labels_may_lack)
        persons = None
        if keys is not None:
            persons = number_persons(keys, keys_may_lack, no_key)
            inputs.check_length("keys", len(persons), length)
        return cls(
            scores=values,
            groups=groups,
            membership=membership,
            attributes=attributes,
            labels=labels,
            weights=weights,
            counts=counts,
            keys=keys,
            persons=persons,
        )

    def __len__(self) -> int:
        return len(self.scores)

    def take(self, places: Ints | Bools | slice) -> "Rows":
        """Returns some of the rows."""
        keys = self.keys
        if keys is not None and not isinstance(keys, np.ndarray | Texts):
            keys = np.array(as_column("keys", keys), dtype=object)
        return Rows(
            groups=self.groups.take(places),
            attributes={name: groups.take(places) for name, groups in self.attributes.items()},
            keys=None if keys is None else keys[places],
            **self._columns_at(places),
        )

    def by(self, attribute: str) -> "Rows":
        """Returns the same rows, with one of the other attributes as their groups."""
        return dataclasses.replace(self, groups=self.attributes[attribute], attributes={})

    @property
    def taken_as_missing(self) -> frozenset[tuple[str, str]]:
        """Each (feature, value) of the batch's groups that means "not known"."""
        return self.groups.taken_as_missing

    @property
    def in_sample(self) -> Bools:
        """Says for each row whether it has a group and a weight above 0."""
        return self._with_weight(~self.groups.are_missing[self.groups.codes])

    @property
    def ungrouped(self) -> Bools:
        """Says for each row whether it has a weight above 0, and no group."""
        return self._with_weight(self.groups.are_missing[self.groups.codes])

    def sample(self, with_ungrouped: bool = False) -> Sample:
        """Returns the rows that are `in_sample`, as points with their groups in `group_order`."""
        levels = self.groups.levels
        is_missing = self.groups.are_missing
        present, rows, totals = self._sums_by_level()
        groups = _groups_among(levels, rows > 0)
        position: dict[Group | None, int] = {group: k for k, group in enumerate(groups)}
        recode = np.array([position.get(group, -1) for group in levels], dtype=np.int64)

        def by_group(by_level: Floats) -> Floats:
            return np.bincount(recode + 1, by_level, len(groups) + 1)[1:].astype(np.float64)

        codes = self.groups.codes
        if not np.array_equal(recode, np.arange(len(levels))):
            codes = recode.take(codes)
        keeps_all = self.counts is None and by_group(rows).sum() == len(self)
        kept = slice(None) if keeps_all else self.in_sample
        has_ungrouped = with_ungrouped and totals[is_missing].sum() > 0
        return _sample_of(
            self._columns_at(kept),
            codes[kept],
            by_group(rows),
            by_group(totals),
            groups=groups,
            features=self.groups.features,
            dtypes=self.groups.dtypes,
            **self.groups.noted._asdict(),
            ungrouped=self.ungrouped_rows().sample() if has_ungrouped else None,
            missing_rows=float(present[is_missing].sum()),
            missing_weight=float(totals[is_missing].sum()),
            weightless=_groups_among(levels, (present > 0) & (recode < 0)),
        )

    def sample_to_fit(self) -> Sample:
        """Returns the points to fit on. With chances, that keeps the rows that have no group."""
        return self.sample(with_ungrouped=self.membership is not None)

    def ungrouped_rows(self) -> "Rows":
        """Returns the rows with no group, in groups with blanks, which settle their rules."""
        rows = self.take(self.ungrouped)
        groups = rows.groups
        nothing = group_of([BLANK for _ in groups.features or ("",)])
        cells: list[Group | None] = [cell or nothing for cell in groups.cells]
        by_cell = Groups(groups.codes, cells, groups.features, groups.dtypes)
        return dataclasses.replace(rows, groups=by_cell)

    def _sums_by_level(self) -> tuple[Floats, Floats, Floats]:
        """Returns each level's number of rows, that of those with a weight, and its weight."""
        codes = self.groups.codes
        size = len(self.groups.levels)
        if self.counts is None:
            present = occurrences(codes, size)
        else:
            present = np.bincount(codes, self.counts, size).astype(np.float64)
        if self.weights is None:
            return present, present, present
        rows = present
        if self.weights.min(initial=1.0) == 0:
            each = (self.weights > 0) * (1 if self.counts is None else self.counts)
            rows = np.bincount(codes, each, size).astype(np.float64)
        return present, rows, np.bincount(codes, self.weights, size).astype(np.float64)

    def _with_weight(self, chosen: Bools) -> Bools:
        return chosen if self.weights is None else chosen & (self.weights > 0)

    def _columns_at(self, places: Ints | Bools | slice) -> dict[str, Any]:
        names = "scores", "membership", "labels", "weights", "counts", "persons"
        columns = {name: getattr(self, name) for name in names}
        return {name: None if each is None else each[places] for name, each in columns.items()}


def _sample_of(
    columns: dict[str, Any], codes: Ints, rows: Floats, totals: Floats, **layout: Any
) -> Sample:
    labels = columns["labels"]
    weights = columns["weights"]
    counts = columns["counts"]
    if labels is not None and np.isnan(labels).any():
        columns |= {"labels": np.nan_to_num(labels), "labelled": 1.0 - np.isnan(labels)}
    if columns["persons"] is not None:
        columns["persons"] = within_groups(columns["persons"], codes)
    effective_rows = rows
    if weights is not None and (counts is None or not np.array_equal(weights, counts)):
        effective_rows = effective_sizes(codes, weights, totals, counts=counts)
    return Sample(
        codes=codes, rows=rows, totals=totals, effective_rows=effective_rows, **columns, **layout
    )


def _groups_among(levels: list[Group | None], chosen: Bools) -> tuple[Group, ...]:
    groups = {levels[level] for level in np.flatnonzero(chosen).tolist()}
    return tuple(sorted((group for group in groups if group is not None), key=group_order))
