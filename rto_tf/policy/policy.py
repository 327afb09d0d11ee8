"""The policy: a fitted rule, the groups that it is for, and the options that give it meaning."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rto_tf.base import files
from rto_tf.base.checks import check_number
from rto_tf.base.messages import InputError, Message, RTOWarning, warn
from rto_tf.base.types import ArrayLike, Bools, Floats, FrozenMapping, Group, Ints
from rto_tf.data.chances import check_chances_aligned, read_chances
from rto_tf.data.columns import check_aligned
from rto_tf.data.display import (
    MOST,
    frame_by_group,
    frame_by_value,
    unknown_in_words,
    values_in_words,
)
from rto_tf.data.groups import (
    Groups,
    check_within,
    parts_of,
    places_of_values,
    read_feature_names,
    read_groups,
)
from rto_tf.data.inputs import check_length, read_scores
from rto_tf.data.missing_checks import warn_of_codes_in_bands
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Sample
from rto_tf.policy import policy_file, wording
from rto_tf.policy.constructor_checks import (
    check_band_names,
    read_by_group,
    read_dtypes,
    read_shares,
)
from rto_tf.policy.explanation import Explanation, explained
from rto_tf.policy.fitted_on import FittedOn
from rto_tf.policy.lookup import RuleLookup
from rto_tf.policy.options import OPTION_NAMES, Options, option_values, options_among, options_named
from rto_tf.policy.prefixes import policy_file_at
from rto_tf.rules.cutoffs import rule_at_cutoffs
from rto_tf.rules.draws import decisions, draws
from rto_tf.rules.offsets import Blend, Offsets
from rto_tf.rules.rule import Rule


class UnknownGroupWarning(RTOWarning):
    """Rows whose group is missing, or is not one of the policy's."""


@dataclasses.dataclass(frozen=True, init=False, repr=False, eq=False)
class Policy:
    """A fitted rule. Get one from `rto_tf.fit`, `rto_tf.fit_sketch` or `Policy.load`.

    To write one by hand, call `Policy.from_cutoffs`, which takes the model's own units. Or pass
    `thresholds` (with `widths` for equalized odds, or `curves` in their place for equal
    distributions) and any options of `rto_tf.fit`. Each is an attribute too. `unknown_rule`
    and `common_threshold` may be passed too, and `groups_at_serving=False` makes it read chances.

    >>> policy = rto_tf.Policy(thresholds={"F": -0.2, "M": 0.2}, gamma=0.1)
    >>> policy.predict([0.4, 0.5, 0.7], ["F", "M", "M"]).round(3).tolist()
    [0.5, 0.0, 1.0]

    Attributes:
        groups: The groups that it knows. A group is a str, or a tuple of str for a cross. With
            `cross=False` they are the features' values, such as ("F", "") and ("", "White").
        shares: For a fitted cross, each group's share of the fit rows. A row with a blank feature
            gets the mean rule of the groups that it could be in, weighted by these.
        group_features: The names of the group features; () if the groups had none.
        feature_dtypes: The type that each feature had: "string", "int64", "float32" or "bool".
        fitted_on: The size of the fit rows, their gap, rate and checksum; None if not known.

    Members that `make docs` does not list serve the rest of this package, and may change.
    """

    options: Options
    groups: tuple[Group, ...]
    group_features: tuple[str, ...]
    feature_dtypes: tuple[str, ...]
    # Its groups are numbered as in `groups`.
    rule: Rule
    fitted_on: FittedOn | None
    shares: Mapping[Group, float]

    def __init__(
        self,
        *,
        group_features: Sequence[str] = (),
        feature_dtypes: Sequence[str] = (),
        unknown_rule: Mapping[str, float] | None = None,
        fitted_on: Any = None,
        **options_and_parameters: Any,
    ) -> None:
        policy = self._from_keywords(
            group_features=group_features,
            feature_dtypes=feature_dtypes,
            unknown_rule=unknown_rule,
            fitted_on=fitted_on,
            **options_and_parameters,
        )
        _refuse_points_as_thresholds(policy)
        vars(self).update(vars(policy))

    @classmethod
    def _from_keywords(
        cls,
        *,
        group_features: Sequence[str] = (),
        feature_dtypes: Sequence[str] = (),
        unknown_rule: Mapping[str, float] | None = None,
        common_threshold: float | None = None,
        fitted_on: Any = None,
        **options_and_parameters: Any,
    ) -> "Policy":
        """The constructor, for thresholds that a policy gave out, and so are in the right units."""
        options = options_among(options_and_parameters)
        features = options.regrouping.features_among(read_feature_names(group_features))
        given = {n: v for n, v in options_and_parameters.items() if n not in OPTION_NAMES}
        groups, parameters = read_by_group(given, len(features) or 1, options.cross)
        shares = read_shares(parameters.pop("shares", None), options, features)
        rule = options.blank_rule.with_parameters(parameters)
        if unknown_rule is not None:
            rule = rule.with_unknown(unknown_rule)
        if common_threshold is not None:
            if not isinstance(rule, Offsets):
                raise InputError("{@common_threshold} needs {@cross=}False. Leave it out.")
            common = check_number("common_threshold", common_threshold)
            rule = dataclasses.replace(rule, common=common)
        record = FittedOn.restored(fitted_on)
        return cls.of(options, groups, rule, features, feature_dtypes, record, shares)

    @classmethod
    def from_cutoffs(
        cls,
        cutoffs: Mapping[Group, float | Sequence[float]],
        *,
        group_features: Sequence[str] = (),
        feature_dtypes: Sequence[str] = (),
        **options: Any,
    ) -> "Policy":
        """Returns the policy that says yes above each group's cutoff, in the model's own units.

        It takes the options of `rto_tf.fit`. `cutoff` is the base model's, which a row with no
        known group gets. If that is a list, each group has a list too. `gamma` is 0 unless given;
        a ramp is centred on its group's cutoff.

        >>> points = {"score_type": "points", "score_range": (300, 850), "cutoff": 640}
        >>> policy = rto_tf.Policy.from_cutoffs({"A": 620, "B": 660}, **points)
        >>> policy.decide([620, 621, 621], ["A", "A", "B"]).tolist()
        [0, 1, 0]
        """
        settings = options_named(options)
        if not settings.outcome.decides or settings.outcome.unordered:
            raise InputError(
                "{@cutoffs} do not apply to {@score_type:{kind}}, which has no cutoff. Pass "
                "{@thresholds} to `rto_tf.Policy`.",
                kind=settings.score_type,
            )
        if options.get("gamma") is None:
            settings = dataclasses.replace(settings, gamma=0.0)
        if not isinstance(cutoffs, Mapping) or not cutoffs:
            raise InputError("{@cutoffs} must map each group to its cutoff; got {cutoffs!r}.")
        features = settings.regrouping.features_among(read_feature_names(group_features))
        groups, parameters = read_by_group({"cutoffs": cutoffs}, len(features) or 1, settings.cross)
        check_band_names(groups, features, settings.regrouping)
        rule = rule_at_cutoffs(settings.blank_rule, parameters["cutoffs"])
        return cls.of(settings, groups, rule, features, feature_dtypes)

    @classmethod
    def of(
        cls,
        options: Options,
        groups: Sequence[Group],
        rule: Rule,
        features: tuple[str, ...],
        dtypes: Sequence[str],
        fitted_on: FittedOn | None = None,
        shares: Sequence[float] = (),
    ) -> "Policy":
        """Returns the policy that applies a rule to these groups, numbered in this order."""
        options = options.with_count(rule.outcome.count)
        features = options.regrouping.features_among(features)
        check_within(options.goal.within, features)
        # A value that the policy has a rule for is a group, whatever it looks like.
        options = options.keeping(groups, features)
        policy = object.__new__(cls)
        vars(policy).update(
            options=options,
            groups=tuple(groups),
            group_features=features,
            feature_dtypes=read_dtypes(dtypes, len(features) or 1),
            rule=rule,
            fitted_on=fitted_on,
            shares=FrozenMapping(dict(zip(groups, shares, strict=False))),
        )
        return policy

    @property
    def thresholds(self) -> Mapping[Group, Any]:
        """{group: t}, with a t for each cutoff or class if it has them; empty for curves."""
        return self._keywords.get("thresholds", _NONE)

    @property
    def widths(self) -> Mapping[Group, Any]:
        """{group: the width of its ramp}, where groups have their own; otherwise empty."""
        return self._keywords.get("widths", _NONE)

    @property
    def curves(self) -> Mapping[Group, tuple[Sequence[float], Sequence[float]]]:
        """For equal distributions, {group: (scores, what they become)}; otherwise empty."""
        return self._keywords.get("curves", _NONE)

    @property
    def unknown_rule(self) -> Mapping[str, float] | None:
        """The threshold and the width for a row with no known group, where those can vary."""
        return self.rule.unknown_parameters()

    @property
    def common_threshold(self) -> float | None:
        """With `cross=False`, the threshold to which a row's offsets are added; otherwise None.

        A value's offset is its entry in `thresholds`, less this.
        """
        return self.rule.common + 0.0 if isinstance(self.rule, Offsets) else None

    @functools.cached_property
    def cuts(self) -> tuple["Policy", ...]:
        """For tiers, the policy that says yes to those who pass each cutoff; otherwise ()."""
        features = self.group_features
        shares = list(self.shares.values())
        return tuple(
            Policy.of(options, self.groups, ramp, features, self.feature_dtypes, shares=shares)
            for options, ramp in zip(self.options.cuts, self.rule.cuts, strict=True)
        )

    if TYPE_CHECKING:

        def __getattr__(self, option: str) -> Any: ...

    @functools.cached_property
    def id(self) -> str:
        """A short checksum of the rule and its options. `metadata` plays no part in it."""
        return policy_file.identity(self._keywords, self.options)

    @functools.cached_property
    def input_dtypes(self) -> tuple[str, ...]:
        """For each group feature, a type of model input that holds all of its values."""
        regrouping = self.options.regrouping
        names = self.group_features or ("",)
        columns = zip(*map(parts_of, self.groups), strict=True)
        return tuple(map(regrouping.input_dtype, names, self.feature_dtypes, columns))

    def replace(self, **changes: Any) -> "Policy":
        """Returns the same policy but for some of the arguments of its constructor."""
        keywords = {**self._keywords, **changes}
        if "thresholds" in changes:
            return Policy(**keywords)
        return Policy._from_keywords(**keywords)

    def positions(self, groups: Sequence[Group | None]) -> Ints:
        """Returns the place of each group in `groups`, or -1 if it is missing or unseen."""
        return self._lookup.positions(groups)

    def knows(self, groups: Sequence[Group | None]) -> Bools:
        """Says for each group whether the policy knows all of its features' values."""
        return self._lookup.knows(groups)

    def adjusts(self, groups: Sequence[Group | None]) -> Bools:
        """Says for each group whether the policy knows enough of it to adjust its rows."""
        return self._lookup.adjusts(groups)

    def rule_for(self, groups: Sequence[Group | None]) -> Rule:
        """Returns the rule with its groups numbered as these are. They may be partial or unseen."""
        return self._lookup.rule_for(groups)

    def read_chances(self, group_chances: ArrayLike | None) -> Floats | None:
        """Checks a user's `group_chances`, which must come if and only if the rule reads them."""
        if self.options.groups_at_serving and group_chances is None:
            return None
        if self.options.groups_at_serving:
            raise InputError(
                "This policy reads each row's group, and not {@group_chances}. Leave them out, or "
                "fit with them."
            )
        if group_chances is None:
            raise InputError(
                "This policy was fitted to need no group, so it reads {@group_chances}, and none "
                "came. Pass each row's chance of being in each of {groups!l}.",
                groups=self.groups,
            )
        regrouping = self.options.regrouping
        return read_chances(group_chances, self.groups, self.group_features, regrouping)

    def read_groups(self, groups: ArrayLike) -> Groups:
        """Encodes a user's `groups` by the policy's features."""
        encoded = read_groups(groups, self.group_features, self.options.regrouping)
        self.check_features(encoded.features)
        if in_doubt := encoded.noted.in_doubt:
            regrouping = self.options.regrouping
            warn_of_codes_in_bands(in_doubt, encoded.taken_as_missing, encoded.features, regrouping)
        return encoded

    def check_features(self, features: tuple[str, ...]) -> None:
        """Refuses a cross where the policy was fitted on one unnamed column."""
        if not self.group_features and len(features) > 1:
            raise InputError(
                "{@groups} has the columns {features!l}, but the policy was fitted on one unnamed "
                "column. Pass that column alone."
            )

    def predict(
        self,
        scores: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        group_chances: ArrayLike | None = None,
    ) -> Floats:
        """Returns h, each row's probability of a yes; for regression, the adjusted value.

        For C tiers or classes, h has the shape (n, C), and holds the chance of each.
        Parity holds for h and for decisions drawn from it. It does not hold for `h > 0.5`.
        A row whose group is missing or unseen gets a plain cutoff, with a warning, or is an
        error under `unknown_group="error"`. One with only some features known is adjusted by those.
        A policy that was fitted with `group_chances` takes those, and no `groups`.
        """
        return predictions(self, read_inputs(self, scores, None, groups, group_chances))

    def decide(
        self,
        scores: ArrayLike,
        groups: ArrayLike | None = None,
        keys: ArrayLike | None = None,
        *,
        group_chances: ArrayLike | None = None,
    ) -> Ints:
        """Returns a decision, 0 or 1, that is 1 with probability h; or a tier's or class's index.

        A row with a key, such as a customer id, gets the same draw every time, here and in an
        exported model. Without one, or with `no_key`, its draw is fresh.
        """
        self.options.require_decisions()
        h = predictions(self, read_inputs(self, scores, keys, groups, group_chances))
        return decisions(h, keys, self.decision_seed, self.options.outcome, self.no_key)

    def explain(
        self,
        scores: ArrayLike,
        groups: ArrayLike | None = None,
        keys: ArrayLike | None = None,
        *,
        group_chances: ArrayLike | None = None,
    ) -> Explanation:
        """Returns each row's group, base answer, ramp, h, draw and decision."""
        rows = read_inputs(self, scores, keys, groups, group_chances)
        u = draws(len(rows), keys, self.decision_seed, fresh=False, no_key=self.no_key)
        return explanation_of(self, rows, predictions(self, rows), u)

    def known(self, groups: ArrayLike) -> Bools:
        """Says for each row whether the policy has a rule for its whole group."""
        encoded = self.read_groups(groups)
        return self.knows(encoded.cells)[encoded.codes]

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with each group's rule, as numbers and in words."""
        words = wording.words_for(self.rule)
        columns = words.columns().items()
        rows = {
            group: {**{name: values[k] for name, values in columns}, "rule": words.in_words(k)}
            for k, group in enumerate(self.groups)
        }
        if self.options.cross:
            return frame_by_group(rows, self.group_features)
        return frame_by_value(rows, self.group_features or ("group",))

    def to_json(self) -> str:
        """Returns the text of the policy file."""
        return policy_file.dumps(self._keywords)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Policy":
        """Returns the policy in the text of a policy file."""
        return policy_file.loads(text, "The policy", cls._from_keywords, _keywords_of)

    def save(self, path: files.PathLike) -> None:
        """Writes the policy file. If that fails, what was at `path` is still there."""
        files.write_bytes(path, self.to_json().encode())

    @classmethod
    def load(cls, path: files.PathLike, prefix: str | None = None) -> "Policy":
        """Reads a policy file, a folder with policy.json, or the policy of an exported SavedModel.

        Here and in `save`, `path` may be any URL that `tf.io.gfile` opens. `prefix` picks one
        policy of a model that has several.
        """
        file = policy_file_at(path, prefix)
        content = files.read_bytes(file, policy_file.MAX_BYTES)
        return policy_file.loads(content, file, cls._from_keywords, _keywords_of)

    def describe(self, most: int | None = MOST) -> str:
        """Returns the options, and the rule of the first `most` groups (None: of all)."""
        rule = wording.describe(
            self.options, self.group_features, self.groups, self.rule, most, bool(self.shares)
        )
        overall = self.options.outcome.rate_word
        record = f"{self.fitted_on.in_words(overall)} " if self.fitted_on else ""
        text = f"{rule}\n{record}Its id is {self.id}."
        notes = ", ".join(f"{name!r}: {note!r}" for name, note in (self.metadata or {}).items())
        return f"{text} Metadata: {notes}." if notes else text

    def __repr__(self) -> str:
        return self.describe()

    def __eq__(self, other: object) -> bool:
        # What they were fitted on plays no part.
        same = {"fitted_on": None}
        return isinstance(other, Policy) and self._keywords | same == other._keywords | same

    def __hash__(self) -> int:
        return hash((self.group_features, frozenset(self.groups), self.thresholds))

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        # A pickle holds the versioned format, so that it outlives the classes inside a policy.
        return type(self).from_json, (self.to_json(),)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.1.0 pickled a policy as its fields.
        vars(self).update(vars(Policy._from_keywords(**policy_file.upgraded(state, 1))))

    @functools.cached_property
    def _keywords(self) -> policy_file.Keywords:
        """The arguments of the constructor that give this policy."""
        by_group = {
            name: FrozenMapping(dict(zip(self.groups, values, strict=True)))
            for name, values in self.rule.parameters().items()
        }
        if self.shares:
            by_group["shares"] = FrozenMapping(self.shares)
        return {
            **option_values(self.options),
            "group_features": self.group_features,
            "feature_dtypes": self.feature_dtypes,
            "unknown_rule": self.unknown_rule,
            "common_threshold": self.common_threshold,
            "fitted_on": self.fitted_on and self.fitted_on.stored(),
            **by_group,
        }

    @functools.cached_property
    def _lookup(self) -> RuleLookup:
        return RuleLookup(self.rule, self.groups, self.shares)


_NONE: Mapping[Group, Any] = FrozenMapping({})
_keywords_of = operator.attrgetter("_keywords")

for _name in OPTION_NAMES:
    _getter = operator.attrgetter(f"options.{_name}")
    setattr(Policy, _name, property(_getter, doc="This option of the fit; see `rto_tf.fit`."))


# A pickle names this public path, which stays when the file moves.
Policy.__module__ = "rto_tf"


def check_policy(policy: Any) -> None:
    """Refuses what is not a policy, such as the path of one."""
    if not isinstance(policy, Policy):
        raise InputError(
            "{@policy} must be an rto_tf.Policy; got {policy!r}. Get one from `rto_tf.fit`, "
            "`rto_tf.Policy.load(path)` or `layer.to_policy()`."
        )


def predictions(
    policy: Policy, rows: Rows | Sample, places: Ints | Bools | slice = slice(None)
) -> Floats:
    """Returns h for rows, or for a sample's points; given `places`, only for those.

    Their groups may be numbered in any way, and may be unseen. If the rule reads vectors, it
    reads their `membership` and never their groups.
    """
    if policy.rule.reads.is_vector:
        assert rows.membership is not None
        return policy.rule.predict(rows.scores[places], rows.membership[places])
    if isinstance(rows, Sample):
        return policy.rule_for(rows.groups).predict(rows.scores[places], rows.codes[places])
    rule = policy.rule_for(rows.groups.cells)
    return rule.predict(rows.scores[places], rows.groups.codes[places])


def explanation_of(policy: Policy, rows: Rows, h: Floats, u: Floats) -> Explanation:
    """Explains rows, given each one's h and draw."""
    rule = policy.rule
    if isinstance(rule, Blend):
        assert rows.membership is not None
        each_row = np.arange(len(rows))
        known = np.ones(len(rows), dtype=bool)
        return explained(rule.for_rows(rows.membership), each_row, known, rows, h, u)
    cells = rows.groups.cells
    codes = rows.groups.codes
    explanation = explained(policy.rule_for(cells), codes, policy.knows(cells)[codes], rows, h, u)
    if not isinstance(rule, Offsets):
        return explanation
    offsets = np.append(wording.offsets_in_units(rule), 0.0)[places_of_values(cells, policy.groups)]
    by_feature = dict(zip(policy.group_features or ("group",), offsets[codes].T, strict=True))
    return dataclasses.replace(explanation, offsets=by_feature)


def read_inputs(
    policy: Policy,
    scores: ArrayLike,
    keys: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    group_chances: ArrayLike | None = None,
) -> Rows:
    """Checks what a caller wants answers for. Rows that come with chances have no known group."""
    values = read_scores(scores, policy.options.outcome)
    if groups is not None and not policy.options.groups_at_serving:
        raise InputError(
            "This policy was fitted to need no group, so it reads {@group_chances} and never "
            "{@groups}. Pass the chances alone."
        )
    if (chances := policy.read_chances(group_chances)) is not None:
        check_length("group_chances", len(chances), len(values))
        check_chances_aligned(group_chances, scores=scores, keys=keys)
        return Rows(scores=values, groups=Groups.none(len(values)), membership=chances, keys=keys)
    if groups is None:
        raise InputError("This policy reads {@groups}, and none came. Pass each row's group.")
    encoded = policy.read_groups(groups)
    check_length("groups", len(encoded.codes), len(values))
    check_aligned(*encoded.columns, scores=scores, keys=keys)
    _flag_unknown(policy, encoded)
    return Rows(scores=values, groups=encoded, keys=keys)


def _flag_unknown(policy: Policy, groups: Groups) -> None:
    is_unknown = ~policy.knows(groups.cells)
    if not is_unknown.any():
        return
    rows = np.flatnonzero(is_unknown.take(groups.codes))
    if not len(rows):
        return
    unknown = [groups.cells[k] for k in np.unique(groups.codes[rows])]
    fact = Message(
        "{@groups} is missing or unknown to the policy in {count:,} of {rows:,} rows (first: "
        "row {first}): {faults}. The policy knows {known}.",
        count=len(rows),
        rows=len(groups.codes),
        first=rows[0],
        faults=unknown_in_words(unknown, policy.groups, policy.group_features),
        known=values_in_words(policy.groups, policy.group_features),
    )
    if policy.unknown_group == "error":
        raise InputError(
            "{fact} Correct those rows, or fit with {@unknown_group:unadjusted}.", fact=fact
        )
    result = Message("Those rows are left unadjusted.")
    if partial := np.count_nonzero(policy.adjusts(groups.cells)[groups.codes[rows]]):
        result = Message(
            "Of those, {partial:,} are adjusted by the features that are known, and {others:,} "
            "are left unadjusted.",
            others=len(rows) - partial,
        )
    warn(UnknownGroupWarning("{fact} {result}", fact=fact, result=result, partial=partial))


def _refuse_points_as_thresholds(policy: Policy) -> None:
    """Refuses thresholds that may have been meant as cutoffs in points."""
    if policy.score_range is None:
        return
    low, high = policy.score_range
    thresholds = np.ravel(list(policy.thresholds.values()))
    # In the rule's units all scores lie within 2 of the cutoff, and no ramp reaches further.
    reach = 2 + np.max([policy.gamma, *np.ravel(list(policy.widths.values()))])
    if abs(thresholds).max() > reach or ((low < thresholds) & (thresholds < high)).all():
        raise InputError(
            "{@thresholds} are in the rule's internal units, and {value:g} looks like a number of "
            "points. Call `rto_tf.Policy.from_cutoffs({{group: cutoff}}, **options)`, which takes "
            "cutoffs in points.",
            value=thresholds[abs(thresholds).argmax()],
        )
