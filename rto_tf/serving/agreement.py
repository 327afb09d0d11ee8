"""Holds what a signature answered to what its policy says in NumPy, row by row."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from rto_tf.core.data.scales import ROUNDING, Scale
from rto_tf.core.data.values import text_of
from rto_tf.core.messages import InputError
from rto_tf.core.policy import Policy
from rto_tf.core.prefixes import DEFAULT_PREFIX, output_names
from rto_tf.core.rules.draws import draws
from rto_tf.core.types import Bools, Floats, Ints
from rto_tf.serving.scores import Score
from rto_tf.serving.session import Tensors

Mode = Literal["add", "replace"]

# How far a prediction may lie from the policy's for the very same score.
TOLERANCE = 1e-6


@dataclasses.dataclass(frozen=True)
class People:
    """What some rows hold: a column for each group feature, and the keys. None is no value."""

    groups: Sequence[Sequence[Any]]
    keys: Sequence[Any] | None = None

    def positions(self, policy: Policy) -> Ints:
        """Returns each row's place among the policy's groups, or -1 if it is not there."""
        names = policy.group_features or ("group",)
        columns = (
            [value if isinstance(value, numbers.Real) else None for value in column]
            if name in policy.options.regrouping.bands
            else _as_the_graph_reads(column, keep_bytes=False)
            for name, column in zip(names, self.groups, strict=True)
        )
        encoded = policy.read_groups(dict(zip(names, columns, strict=True)))
        return policy.positions(encoded.levels)[encoded.codes]

    def usable_keys(self) -> np.ndarray:
        """Returns each row's key, and None where the row gets a fresh draw."""
        keys = [None] * len(self.groups[0]) if self.keys is None else self.keys
        return _as_the_graph_reads(keys, keep_bytes=True)


@dataclasses.dataclass(frozen=True)
class Promise:
    """What a wrapped signature answers: this policy on this score, added or in its place."""

    policy: Policy
    score: Score
    mode: Mode
    prefix: str = DEFAULT_PREFIX

    @property
    def scale(self) -> Scale:
        """What the score means."""
        return self.policy.options.scale

    def decision_values(self) -> np.ndarray:
        """Returns what replaces a row's score for each decision: -1 (a bad row), 0 and 1."""
        no, yes = self.scale.no_and_yes
        both_classes = np.array([[np.nan, np.nan], [yes, no], [no, yes]])
        return both_classes if self.score.is_two_classes else both_classes[:, 1]

    def wrong_rows(self, scores: Floats, people: People, outputs: Tensors) -> dict[str, Bools]:
        """Says, for each output that the policy bears on, in which rows it breaks the promise.

        `scores` are the source's, from a run of its own that may have rounded them another way.
        """
        positions, served = people.positions(self.policy), outputs[self.score.output]
        noise = rerun_tolerance(served.dtype) * (abs(scores) + (0.01 if self.scale.bounded else 1))
        if self.mode == "replace":
            least, most = (self._predict(scores, positions, shift) for shift in (-noise, noise))
            rows = self.score.own_columns(served)
            if not self.scale.decides:
                slack = rerun_tolerance(served.dtype) * abs(most)
                return {self.score.output: ~_between(rows[:, 0], least - slack, most + slack)}
            decisions = self._decisions_in(rows, served.dtype)
            return {self.score.output: self._wrong_decisions(decisions, least, most, people)}

        names, own = output_names(self.prefix), self.score.read(served, self.scale)
        h = self._predict(own, positions)
        slack = TOLERANCE + 1e-12 * abs(h)
        wrong = {
            self.score.output: ~((own == scores) | _between(own, scores - noise, scores + noise)),
            names.prediction: ~_between(outputs[names.prediction].ravel(), h - slack, h + slack),
            names.known_group: outputs[names.known_group].ravel() != (positions >= 0),
        }
        if self.scale.decides:
            # At 0 and 1 the decision is certain, whatever the draw.
            slack = np.where((h > 0) & (h < 1), ROUNDING, 0)
            decisions = outputs[names.decision].ravel()
            wrong[names.decision] = self._wrong_decisions(decisions, h - slack, h + slack, people)
        return wrong

    def is_valid(self, scores: Floats) -> Bools:
        """Says for each score whether the policy takes it. The graph answers NaN for the rest."""
        low, high = self.scale.accepted
        return (scores >= low) & (scores <= high)

    def _predict(self, scores: Floats, positions: Ints, shift: Floats | float = 0.0) -> Floats:
        places, codes = np.unique(positions, return_inverse=True)
        with np.errstate(invalid="ignore", over="ignore"):
            h = self.policy.rule.take(places).predict(scores + shift, codes)
        return np.where(self.is_valid(scores), h, np.nan)

    def _decisions_in(self, rows: Floats, dtype: np.dtype) -> Floats:
        """Undoes `decision_values`. A row that is none of them gives NaN."""
        decisions = np.where(np.isnan(rows).all(axis=1), -1, np.nan)
        for decision, values in enumerate(self.decision_values()[1:].astype(dtype)):
            decisions[(rows == values.astype(np.float64)).all(axis=1)] = decision
        return decisions

    def _wrong_decisions(
        self, decisions: np.ndarray, least: Floats, most: Floats, people: People
    ) -> Bools:
        """Says where a decision is not `u < h` for any h from `least` to `most`."""
        keys = people.usable_keys()
        u = draws(len(keys), keys, self.policy.decision_seed)
        is_fresh = np.array([key is None for key in keys], dtype=bool)
        may_be_yes = np.where(is_fresh, most > 0, u < most)
        may_be_no = np.where(is_fresh, least < 1, u >= least)
        allowed = {-1: np.isnan(least), 0: may_be_no, 1: may_be_yes}
        return ~np.any([(decisions == value) & may for value, may in allowed.items()], axis=0)


def rerun_tolerance(dtype: np.dtype) -> float:
    """Returns how far two runs of one graph may differ, as a share of the value."""
    return 1e-4 if dtype.itemsize > 2 else 2e-2


def _between(values: np.ndarray, least: Floats, most: Floats) -> Bools:
    return (least <= values) & (values <= most) | np.isnan(values) & np.isnan(least)


def _as_the_graph_reads(values: Sequence[Any], keep_bytes: bool) -> np.ndarray:
    """Returns values with None for each that Python would refuse and the graph takes as missing."""

    def usable(value: Any) -> Any:
        if keep_bytes and isinstance(value, bytes):
            return value or None
        try:
            return text_of("groups", value)
        except InputError:
            return None

    read = {value: usable(value) for value in set(values)}
    return np.array([read[value] for value in values], dtype=object)
