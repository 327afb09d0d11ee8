"""The policy: one threshold a group, and the options that give the thresholds their meaning."""

import dataclasses
import os
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rto_tf.core import files, policy_file, printout
from rto_tf.core.draws import draws
from rto_tf.core.groups import (
    Groups,
    check_group,
    check_group_count,
    read_feature_names,
    read_groups,
)
from rto_tf.core.inputs import check_length, read_scores
from rto_tf.core.messages import InputError, listing, warn
from rto_tf.core.options import Options, check_number, option_values
from rto_tf.core.rule import Rule
from rto_tf.core.types import ArrayLike, Bools, Floats, Group, Ints
from rto_tf.core.values import FEATURE_DTYPES

# Where an exported SavedModel carries the policy that it serves.
POLICY_IN_SAVED_MODEL = "assets.extra/rto_policy.json"
# What applying a policy adds, to a model's outputs or to a file's columns.
PREDICTION, DECISION, KNOWN_GROUP = "rto_prediction", "rto_decision", "rto_known_group"
# Rows a pass: few enough that the intermediate arrays stay in the processor's cache.
CHUNK = 32_768


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Policy(Options):
    """A fitted rule. Get one from `rto_tf.fit`, `rto_tf.fit_sketch` or `Policy.load`.

    Attributes:
        thresholds: {group: t}, read-only. A group is a str, or a tuple of str for a cross.
        group_features: The names of the group features; () if the groups had none.
        feature_dtypes: The type that each feature had: "string", "int64", "float32" or "bool".

    Each option of `rto_tf.fit` (`epsilon`, `gamma`, `score_type`, ...) is an attribute too.
    """

    thresholds: Mapping[Group, float]
    group_features: tuple[str, ...] = ()
    feature_dtypes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        features = read_feature_names(self.group_features)
        arity = len(features) or 1
        dtypes = tuple(self.feature_dtypes) or ("string",) * arity
        if len(dtypes) != arity or not all(dtype in FEATURE_DTYPES for dtype in dtypes):
            raise InputError(
                "{@feature_dtypes} must be one of {feature_dtypes!l} for each of {arity} group "
                "features; got {other_feature_dtypes!r}.",
                feature_dtypes=FEATURE_DTYPES,
                arity=arity,
                other_feature_dtypes=self.feature_dtypes,
            )
        thresholds = types.MappingProxyType(_checked_thresholds(self.thresholds, arity))
        object.__setattr__(self, "group_features", features)
        object.__setattr__(self, "feature_dtypes", dtypes)
        object.__setattr__(self, "thresholds", thresholds)

    def predict(self, scores: ArrayLike, groups: ArrayLike) -> Floats:
        """Returns h, each row's probability of a yes; for regression, the adjusted value.

        Parity holds for h and for decisions drawn from it. It does not hold for `h > 0.5`.
        A row whose group is missing or unseen gets the threshold 0 and a warning, or is an
        error under `unknown_group="error"`.
        """
        values = read_scores(scores, self.score_type)
        encoded = read_policy_groups(self, groups)
        check_length("groups", len(encoded.codes), len(values))
        self._flag_unknown(encoded)
        rule, h = Rule.of(self), np.empty(len(values))
        feet = rule.foot(np.array([self.thresholds.get(g or "", 0.0) for g in encoded.levels]))
        for start in range(0, len(values), CHUNK):
            rows = slice(start, start + CHUNK)
            # The codes are in range; in its default mode `take` would write through a buffer.
            feet.take(encoded.codes[rows], mode="clip", out=h[rows])
            rule.ramp(values[rows], h[rows], out=h[rows])
        return h

    def decide(self, scores: ArrayLike, groups: ArrayLike, keys: ArrayLike | None = None) -> Ints:
        """Returns a decision, 0 or 1, that is 1 with probability h.

        A row with a key, such as a customer id, gets the same draw every time, here and in an
        exported model. Without one, its draw is fresh.
        """
        if self.score_type == "regression":
            raise InputError(
                "A policy with {@score_type:regression} makes no decisions. Call `predict` for "
                "the adjusted values."
            )
        h = self.predict(scores, groups)
        return (draws(len(h), keys, self.decision_seed) < h).astype(np.int64)

    def known(self, groups: ArrayLike) -> Bools:
        """Says for each row whether the policy has a threshold for its group."""
        encoded = read_policy_groups(self, groups)
        return self._known_levels(encoded)[encoded.codes]

    def to_json(self) -> str:
        """Returns the text of the policy file."""
        return policy_file.dumps(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Policy":
        """Returns the policy in the text of a policy file."""
        return policy_file.loads(cls, text, "The policy")

    def save(self, path: files.PathLike) -> None:
        """Writes the policy file. If that fails, what was at `path` is still there."""
        files.write_bytes(path, self.to_json().encode())

    @classmethod
    def load(cls, path: files.PathLike) -> "Policy":
        """Reads a policy file, or the policy that an exported SavedModel folder serves."""
        file = Path(path)
        if file.is_dir():
            file /= POLICY_IN_SAVED_MODEL
            if not file.is_file():
                raise InputError(
                    "{path} is a folder with no {policy_in_saved_model}. Pass a policy file, or a "
                    "SavedModel that rto-tf exported.",
                    path=os.fspath(path),
                    policy_in_saved_model=POLICY_IN_SAVED_MODEL,
                )
        return policy_file.loads(cls, files.read_bytes(file, policy_file.MAX_BYTES), str(file))

    def __str__(self) -> str:
        return printout.describe(self)

    __repr__ = __str__

    def __hash__(self) -> int:
        return hash((self.group_features, frozenset(self.thresholds.items())))

    def __getstate__(self) -> dict[str, Any]:
        # A read-only mapping cannot be pickled, and Beam and multiprocessing pickle policies.
        return {**vars(self), "thresholds": dict(self.thresholds)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, thresholds=types.MappingProxyType(state["thresholds"]))

    def _known_levels(self, groups: Groups) -> Bools:
        return np.array([group in self.thresholds for group in groups.levels], dtype=bool)

    def _flag_unknown(self, groups: Groups) -> None:
        known = self._known_levels(groups)
        if known.all():
            return
        rows = np.flatnonzero(~known.take(groups.codes))
        if not len(rows):
            return
        names = [groups.levels[code] for code in np.unique(groups.codes[rows]).tolist()]
        fact = (
            f"`groups` is missing or unknown to the policy in {len(rows):,} of "
            f"{len(groups.codes):,} rows (first: row {rows[0]}): {listing(names)}. "
            f"The policy knows {listing(list(self.thresholds))}."
        )
        if self.unknown_group == "error":
            raise InputError(
                "{fact} Mend those rows, or fit with {@unknown_group:unadjusted}.", fact=fact
            )
        warn("{fact} Those rows are left unadjusted, with threshold 0.", fact=fact)


def policy_with(
    options: Options,
    thresholds: Mapping[Group, float],
    features: tuple[str, ...],
    dtypes: tuple[str, ...],
) -> Policy:
    """Returns the policy that has these options and thresholds."""
    return Policy(
        thresholds=thresholds,
        group_features=features,
        feature_dtypes=dtypes,
        **option_values(options),
    )


def check_policy(policy: Any) -> None:
    """Refuses what is not a policy, such as the path of one."""
    if not isinstance(policy, Policy):
        raise InputError(
            "{@policy} must be an rto_tf.Policy; got {policy!r}. Get one from `rto_tf.fit`, "
            "`rto_tf.Policy.load(path)` or `layer.to_policy()`.",
            policy=policy,
        )


def read_policy_groups(policy: Policy, groups: ArrayLike) -> Groups:
    """Encodes `groups` by the policy's features."""
    encoded = read_groups(groups, policy.group_features)
    check_features(policy, encoded.features)
    return encoded


def check_features(policy: Policy, features: tuple[str, ...]) -> None:
    """Refuses a cross where the policy was fitted on one unnamed column."""
    if not policy.group_features and len(features) > 1:
        raise InputError(
            "{@groups} has the columns {features!l}, but the policy was fitted on one unnamed "
            "column. Pass that column alone.",
            features=features,
        )


def _checked_thresholds(thresholds: Any, arity: int) -> dict[Group, float]:
    if not isinstance(thresholds, Mapping) or not thresholds:
        raise InputError(
            "`thresholds` must map groups to numbers; got {thresholds!r}.", thresholds=thresholds
        )
    check_group_count(len(thresholds))
    checked = {}
    for group, threshold in thresholds.items():
        check_group("thresholds", group, arity)
        is_plain = type(threshold) is float and abs(threshold) < 1e300
        # Adding 0.0 turns -0.0 into 0.0, so that equal policies make equal files.
        checked[group] = (threshold if is_plain else check_number("thresholds", threshold)) + 0.0
    return checked
