"""How well chances stand in for the group, and what going without the group costs."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.base.checks import check_number
from rto_tf.base.messages import InputError, Message, warn
from rto_tf.base.types import ArrayLike, Floats, Group, Ints
from rto_tf.data.chances import named_chances, unsorted_columns
from rto_tf.data.display import figure
from rto_tf.data.groups import group_order
from rto_tf.data.outcomes import Outcome
from rto_tf.data.regrouping import Regrouping
from rto_tf.data.sample import Sample, members_of

# A difference counts if it is this many standard errors, and this many standard deviations.
_STANDARD_ERRORS = 5.0
_STANDARD_DEVIATIONS = 0.2
# A standard error from fewer rows than this is itself too uncertain.
_ROWS_FOR_A_TEST = 20
# The search for swapped columns looks at no more of one group than this.
_MOST_ROWS_TESTED = 10_000


@dataclasses.dataclass(frozen=True)
class Inference:
    """Figures of a policy that reads chances, on rows whose true group is known.

    Attributes:
        right: The share of the rows whose likeliest group is their true one.
        right_by_guessing: What always naming the largest group would get right.
        changed: The share of the decisions that the policy changes; for regression, the mean size
            of its changes.
        changed_with_group: The same for a policy that has the group, with the same options. None
            if no such policy meets the limit.
        accuracy, accuracy_with_group: Those of the two policies' decisions, if there are labels.
    """

    right: float
    right_by_guessing: float
    changed: float
    changed_with_group: float | None
    accuracy: float | None
    accuracy_with_group: float | None

    @classmethod
    def of(
        cls, sample: Sample, outcome: Outcome, h: Floats, h_with_group: Floats | None, columns: Ints
    ) -> "Inference":
        """Returns the figures, given each point's prediction under the two policies.

        `columns` holds the column of the chances for each of the sample's groups.
        """
        chances = np.asarray(sample.membership)
        base = sample.base(outcome)
        has_labels = outcome.decides and sample.labels is not None
        has_labels = has_labels and (sample.labelled is None or bool(sample.labelled.any()))

        def changed(h: Floats | None) -> float | None:
            return None if h is None else sample.mean(abs(h - base))

        def accuracy(h: Floats | None) -> float | None:
            if h is None or not has_labels:
                return None
            return sample.labelled_mean(outcome.quality(h, np.asarray(sample.labels)))

        true_chances = chances[np.arange(len(chances)), columns[sample.codes]]
        figures = {
            "right": sample.mean(_shares_right(chances, true_chances)),
            "right_by_guessing": sample.shares.max(),
            "changed": changed(h),
            "changed_with_group": changed(h_with_group),
            "accuracy": accuracy(h),
            "accuracy_with_group": accuracy(h_with_group),
        }
        # Rounding in the sums depends on the order of the rows, and a file should not.
        return cls.restored({n: v and float(f"{v:.6g}") for n, v in figures.items()})

    @classmethod
    def restored(cls, stored: Any) -> "Inference":
        """Undoes `dataclasses.asdict`."""
        names = {field.name for field in dataclasses.fields(cls)}
        is_record = isinstance(stored, Mapping) and stored.keys() == names
        if not is_record or None in (stored[n] for n in ("right", "right_by_guessing", "changed")):
            raise InputError("{@fitted_on} is no record of a fit; got {stored!r}.")
        figures: dict[str, Any] = {
            name: None if value is None else check_number("fitted_on", value)
            for name, value in stored.items()
        }
        return cls(**figures)

    def in_words(self, decides: bool = True) -> str:
        """Says how well the group is inferred, and what that costs."""
        amount = "{:.1%}".format if decides else figure
        changes = f"changes {amount(self.changed)} of the decisions"
        if not decides:
            changes = f"moves a value by {amount(self.changed)} on average"
        beside = "no policy that has the group meets the limit"
        if self.changed_with_group is not None:
            beside = f"with the group, that would be {amount(self.changed_with_group)}"
        text = (
            f"The group is inferred. The likeliest group is the true one in {self.right:.1%} of "
            f"the rows, and the largest group has {self.right_by_guessing:.1%}.\n"
            f"The policy {changes}; {beside}."
        )
        if self.accuracy is not None and self.accuracy_with_group is not None:
            text += f" Its accuracy is {self.accuracy:.4f}, against {self.accuracy_with_group:.4f}."
        return text


def _shares_right(chances: Floats, true_chances: Floats) -> Floats:
    """Returns 1 where the true group is the likeliest, and a share of that where groups tie."""
    highest = np.maximum.reduce(chances.T)
    return (true_chances == highest) / np.add.reduce(highest == chances.T)


def check_chances_match(sample: Sample) -> None:
    """Refuses fit rows whose columns of chances are not their groups', in that order."""
    if sample.membership is None:
        raise InputError(
            "A policy with no group at serving time is fitted on each row's {@group_chances}, and "
            "none came. Pass the rows to `rto_tf.fit`: a sketch cannot hold them."
        )
    chances = sample.membership.T
    if sample.weightless:
        raise InputError(
            "{@sample_weight} is 0 in every row of {weightless!l}, so no rate can be held for a "
            "column of {@group_chances}. Merge that group into another with {@regroup}.",
            weightless=sample.weightless,
        )
    if len(chances) != len(sample.groups):
        raise InputError(
            "{@group_chances} has {count} columns, but the fit rows have the groups {groups!l}. "
            "Add rows of every group that has a column, or merge that group with {@regroup}.",
            count=len(chances),
            groups=sample.groups,
        )
    if swap := swapped_chances(sample, sample.groups):
        raise InputError(swap)


def swapped_chances(sample: Sample, columns: Sequence[Group]) -> Message | None:
    """Names two groups whose chances seem to be swapped. `columns` are those of the chances."""
    assert sample.membership is not None
    places = {group: place for place, group in enumerate(columns)}
    known = [k for k, group in enumerate(sample.groups) if group in places]
    chosen = np.array([places[sample.groups[k]] for k in known])
    by_group = members_of(sample.codes, len(sample.groups))
    members = [by_group[k] for k in known]
    members = [points[:: len(points) // _MOST_ROWS_TESTED + 1] for points in members]
    logs = [np.log(sample.membership[np.ix_(points, chosen)].T.clip(1e-6)) for points in members]
    # For the rows of group j, the mean and the variance of log(chance of j ÷ chance of k).
    ratios = [each[group] - each for group, each in enumerate(logs)]
    leads = np.array([each.mean(axis=1) for each in ratios])
    variances = np.array([each.var(axis=1) for each in ratios])
    errors = variances / np.array([len(points) for points in members])[:, None]
    # Rows of j should favour j over k more than rows of k do. A wrong base rate cancels here.
    lean = leads + leads.T
    needed = np.maximum(
        _STANDARD_ERRORS * np.sqrt(errors + errors.T),
        _STANDARD_DEVIATIONS * np.sqrt((variances + variances.T) / 2),
    )
    has_rows = sample.rows[known] >= _ROWS_FOR_A_TEST
    is_swapped = (lean < -needed - 1e-9) & has_rows & has_rows[:, None]
    if not is_swapped.any():
        return None
    first, second = np.argwhere(is_swapped)[0]
    return Message(
        "The {@group_chances} for {one!r} fit the rows of {other!r} clearly better than their "
        "own, and the other way round. Check which column is which. A model's columns must be "
        "the groups in this order: {groups!l}.",
        one=sample.groups[known[first]],
        other=sample.groups[known[second]],
        groups=sorted(columns, key=group_order),
    )


def warn_of_a_biased_sample(sample: Sample, outcome: Outcome) -> None:
    """Warns if the base model treats the rows with a group unlike the others."""
    others = sample.ungrouped
    if others is None or min(each.rows.sum() for each in (sample, others)) < _ROWS_FOR_A_TEST:
        return
    means = []
    variances = []
    errors = []
    for each in (sample, others):
        base = each.base(outcome)
        means.append(each.mean(base))
        variances.append(each.mean((base - means[-1]) ** 2))
        errors.append(variances[-1] / each.effective_rows.sum())
    needed = max(
        _STANDARD_ERRORS * np.sqrt(sum(errors)), _STANDARD_DEVIATIONS * np.sqrt(np.mean(variances))
    )
    if abs(means[0] - means[1]) > needed:
        warn(
            "The base model's {word} is {known:.3g} in the rows with a group and {unknown:.3g} in "
            "the others, so the first are no random sample. The limit holds on them, and can be "
            "far off for everybody. Collect groups for a random sample, or weight the rows by how "
            "seldom such people give theirs.",
            word=outcome.rate_word,
            known=means[0],
            unknown=means[1],
        )


def with_order_of(
    group_chances: ArrayLike | None, sample: Sample, regrouping: Regrouping
) -> Sample:
    """Returns the fit rows with the order in which their chances came, for `check_model_order`."""
    if group_chances is None:
        return sample
    names = (name for name, _ in named_chances(group_chances))
    order = unsorted_columns(names, sample.features, regrouping)
    return dataclasses.replace(sample, chance_order=order)


def check_model_order(chance_order: Sequence[Group]) -> None:
    """Refuses to take a model's columns as sorted, where the fit got them in another order.

    They may have come from that very model, and nothing in it names its columns.
    """
    if chance_order:
        raise InputError(
            "A model's chances are read in sorted order, {needed!l}, but the policy was fitted on "
            "columns in the order {given!l}. If that is the model's order, give it a last step "
            "that sorts its columns. Then fit again, with {@group_chances} in sorted order.",
            needed=sorted(chance_order, key=group_order),
            given=list(chance_order),
        )
