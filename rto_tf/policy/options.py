"""The options of a fit: declared, defaulted and validated here and nowhere else.

The command's flags, the component's parameters, the layer's configuration and the policy file all
follow from these declarations.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, cast, get_args

import numpy as np

from rto_tf.base.checks import check_choice, check_flag, check_number, check_seed
from rto_tf.base.messages import InputError, Message, Setting, listing
from rto_tf.base.types import ArrayLike, FrozenMapping, Group
from rto_tf.data.groups import BLANK, parts_of, read_feature_names, values_of
from rto_tf.data.inputs import read_numbers, score_columns
from rto_tf.data.missing_values import MissingValuesOption, read_missing_values
from rto_tf.data.outcomes import Favourable, Outcome, numbered, outcome_for
from rto_tf.data.regrouping import Regrouping
from rto_tf.data.scales import ScoreType
from rto_tf.data.spelling import GroupSpelling, tidied
from rto_tf.data.values import NoKey, is_name, read_no_key
from rto_tf.policy.criteria import CRITERIA, Criterion
from rto_tf.rules.offsets import Blend, Offsets
from rto_tf.rules.ramp import Ramp
from rto_tf.rules.rule import Rule
from rto_tf.rules.simplex import Simplex
from rto_tf.rules.tiers import TierRamps
from rto_tf.solvers.problem import Goal, RhoRule

Note: TypeAlias = str | int | float | bool


def read_metadata(metadata: Any) -> FrozenMapping[str, Note]:
    """Returns {name: note}, in order of name. None gives no notes."""
    given = {} if metadata is None else metadata
    if isinstance(given, Mapping) and all(map(is_name, given)):
        notes = {name: given[name] for name in sorted(given)}
        notes = {name: v.item() if isinstance(v, np.generic) else v for name, v in notes.items()}
        if all(map(_is_note, notes.values())):
            return FrozenMapping(notes)
    raise InputError(
        "{@metadata} must be a dict from names to text, finite numbers or booleans, such as "
        '{{"model": "v7"}}; got {given!r}. Convert any other value, such as a date, to text.'
    )


def _is_note(value: Any) -> bool:
    if isinstance(value, str):
        return not value or is_name(value)
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


UnknownGroup = Literal["unadjusted", "error"]
SmallGroups = Literal["borrow", "exact"]
Solver = Literal["exact", "sgd"]
Form = Literal["number", "seed", "flag", "word", "word or number", "range", "list", "mapping"]


@dataclasses.dataclass(frozen=True)
class Declaration:
    """What each surface needs to know of an option.

    Attributes:
        form: What its value is, as far as a flag or a pipeline's parameter has to carry it.
        summary: One line of help.
        read: Given the options, checks this one and returns it in its one form.
        words: The words that it may be.
        metavar: What stands for a value in the command's help.
        affects_fit: If not, it only says how a rule is served or described.
        in_id: Whether a value other than the default changes a policy's id.
        flag: The flag's name, where it is not the option's.
        several: Whether it may also be a list of such values.
        is_implied: Whether it follows from what else is passed, and so has no flag or parameter.
    """

    form: Form
    summary: str
    read: Callable[["Options"], Any] | None = None
    words: tuple[str, ...] = ()
    metavar: str | None = None
    affects_fit: bool = True
    in_id: bool = True
    flag: str | None = None
    several: bool = False
    is_implied: bool = False


def _option(default: Any, *arguments: Any, **keywords: Any) -> Any:
    return dataclasses.field(default=default, metadata={"": Declaration(*arguments, **keywords)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """What to solve for, and how the result treats new rows. `rto_tf.fit` describes each field.

    After construction defaults are filled in, an option that does not apply is None, and so is
    an open end of `output_range`.
    """

    epsilon: float = _option(
        0.0, "number", "The largest gap allowed between two groups.", lambda o: _epsilon(o.epsilon)
    )
    criterion: str = _option(
        "statistical_parity", "word", "What must be alike in all groups.", words=tuple(CRITERIA)
    )
    min_ratio: float = _option(
        1.0,
        "number",
        "The least that the lowest rate may be, as a share of the highest. 0.8 is the four-fifths "
        "rule.",
        lambda o: _min_ratio(o.min_ratio),
    )
    assurance: float | None = _option(
        None,
        "number",
        "The chance, such as 0.95, that the limit holds on the whole population too.",
        lambda o: None if o.assurance is None else _assurance(o.assurance),
    )
    level_up: bool = _option(False, "flag", "Let nobody lose the favourable answer.")
    within: Sequence[str] | None = _option(
        None,
        "list",
        "A group feature whose values are strata: groups are compared only inside each.",
        lambda o: read_feature_names(o.within, "within") or None,
        metavar="COLUMN",
    )
    cross: bool = _option(
        True, "flag", "Hold every combination of the group features to the limit, or each alone."
    )
    groups_at_serving: bool = _option(
        True, "flag", "Whether a row comes with its group, or with chances.", is_implied=True
    )
    rho: RhoRule | float | None = _option(
        None,
        "word or number",
        "The common rate, or how to choose it. Unless given, the overall rate is preserved.",
        lambda o: _rho(_default_rho(o) if o.rho is None else o.rho, o.outcome),
        words=get_args(RhoRule),
    )
    small_groups: SmallGroups = _option(
        "borrow",
        "word",
        "Whether a group with few rows borrows from everybody's, or is fitted on its own alone.",
        words=get_args(SmallGroups),
        in_id=False,
    )
    gamma: float | None = _option(
        None,
        "number",
        "The width of the ramp on which decisions are random; 0 for plain cutoffs.",
        lambda o: o.outcome.checked_gamma(o.gamma),
    )
    score_type: ScoreType = _option(
        "probability", "word", "What the scores are.", words=get_args(ScoreType)
    )
    score_range: tuple[float, float] | None = _option(
        None,
        "range",
        "For points, the least and the greatest possible score.",
        lambda o: o.outcome.scale.domain if o.outcome.scale.ranged else None,
    )
    cutoff: float | Sequence[float] | None = _option(
        None,
        "number",
        "The base model says yes above this probability (0.5 unless given), or these points. "
        "Several cutoffs make tiers.",
        lambda o: o.outcome.option_values["cutoff"],
        several=True,
    )
    outcome_names: Sequence[str] | None = _option(
        None,
        "list",
        "The name of each tier, from the lowest scores up, or of each class.",
        lambda o: o.outcome.names or None,
        metavar="NAME",
        affects_fit=False,
        in_id=False,
    )
    favourable: Favourable = _option(
        "high",
        "word",
        "Which scores are good for a person; low for a risk score.",
        words=get_args(Favourable),
    )
    output_range: tuple[float | None, float | None] | None = _option(
        None,
        "range",
        "For regression, the limits of a prediction; -inf or inf for none.",
        lambda o: None if o.output_range is None else o.outcome.option_values["output_range"],
    )
    regroup: Mapping[str, Any] | None = _option(
        None, "mapping", "How raw values become groups.", lambda o: Regrouping(o.regroup) or None
    )
    missing_values: MissingValuesOption = _option(
        None,
        "list",
        'A group value that means "not known", in place of the usual words; sex=3 for one column. '
        'Pass "" for none.',
        lambda o: read_missing_values(o.missing_values),
        metavar="VALUE",
        flag="missing_value",
        in_id=False,
    )
    group_spelling: GroupSpelling = _option(
        "tidy",
        "word",
        'Whether " F" is the group F and 1.0 the group 1, or groups are matched as written.',
        words=get_args(GroupSpelling),
    )
    unknown_group: UnknownGroup = _option(
        "unadjusted",
        "word",
        "What a missing or unseen group gets.",
        words=get_args(UnknownGroup),
        affects_fit=False,
    )
    decision_seed: int = _option(
        0, "seed", "Seeds the decisions of rows with a key.", affects_fit=False
    )
    no_key: NoKey = _option(
        -1,
        "word or number",
        'The key that stands for none, as an empty one does. Pass "" if every key is a person.',
        lambda o: read_no_key(o.no_key),
        words=("TEXT",),
        affects_fit=False,
    )
    metadata: Mapping[str, Note] | None = _option(
        None,
        "mapping",
        "A note of your own, as in model=v7.",
        lambda o: read_metadata(o.metadata),
        metavar="NAME=TEXT",
        affects_fit=False,
        in_id=False,
    )
    # No option. It is a field so that a copy with other options still knows that no `rho` came.
    filled_in_rho: RhoRule | None = dataclasses.field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        lacks_rho = self.rho is None
        for name, declared in DECLARATIONS.items():
            value = getattr(self, name)
            if declared.read:
                value = declared.read(self)
            elif declared.form == "word":
                check_choice(name, value, declared.words)
            else:
                value = _CHECKS[declared.form](name, value)
            object.__setattr__(self, name, value)
        if lacks_rho:
            object.__setattr__(self, "filled_in_rho", self.rho)
        for clashes, refusal in _CLASHES:
            if clashes(self):
                raise InputError(refusal, name=self.criterion, kind=self.score_type, rho=self.rho)
        if self.sums_offsets:
            self._refuse_what_offsets_lack()

    def _refuse_what_offsets_lack(self) -> None:
        no_cross = Setting("cross", False)
        rule = Message("{no_cross}", no_cross=no_cross)
        if not self.groups_at_serving:
            rule = Message("A policy with no group at serving time")
        if not self.cross and not self.groups_at_serving:
            raise InputError(
                "{rule} does not take {no_cross}. Leave that out: a cross of the features works, "
                "with a chance for each combination, and holds the gap between the combinations.",
                rule=rule,
                no_cross=no_cross,
            )
        for is_refused, option in _NOT_WITH_OFFSETS:
            if is_refused(self):
                raise InputError(
                    "{rule} does not take {option}. It is for a yes or no, or a regression's "
                    "means, under a criterion with one rate. Leave one of the two out.",
                    rule=rule,
                    option=Message(option, name=self.criterion, kind=self.score_type),
                )

    @property
    def sums_offsets(self) -> bool:
        """Whether a row belongs to several groups at once: by its features, or by its chances."""
        return not self.cross or not self.groups_at_serving

    def rule_groups(self, groups: Sequence[Group]) -> tuple[Group, ...]:
        """Returns what has a threshold, for rows of these groups: the groups, or their values."""
        return tuple(groups) if self.cross else values_of(groups)

    @property
    def is_rho_given(self) -> bool:
        """Whether the user chose `rho`. If not, a rate that cannot be kept is no error."""
        return self.rho != self.filled_in_rho

    @functools.cached_property
    def outcome(self) -> Outcome:
        """The kind of answer that the scores lead to, and their units."""
        return outcome_for(
            self.score_type,
            self.cutoff,
            self.output_range,
            self.score_range,
            self.favourable,
            self.outcome_names,
        )

    @functools.cached_property
    def cuts(self) -> tuple["Options", ...]:
        """For tiers, the options of a yes or no at each cutoff."""
        cutoffs = self.outcome.cutoffs
        return tuple(dataclasses.replace(self, cutoff=c, outcome_names=None) for c in cutoffs)

    def with_count(self, count: int) -> "Options":
        """Returns the options for `count` columns of scores. Unnamed classes get numbers."""
        if not self.outcome.unordered:
            return self
        score_columns((None, count), self.outcome)
        if self.outcome.names:
            return self
        return dataclasses.replace(self, outcome_names=numbered(count))

    def require_decisions(self) -> None:
        """Refuses a regression, for work that draws decisions."""
        if not self.outcome.decides:
            raise InputError(
                "A policy with {@score_type:{kind}} makes no decisions. Call `predict` for the "
                "adjusted values.",
                kind=self.score_type,
            )

    def draws_like(self, other: "Options") -> bool:
        """Says whether both draw decisions, and give one key the same draw."""
        both_draw = self.outcome.decides and other.outcome.decides
        return both_draw and self.decision_seed == other.decision_seed

    def keeping(self, groups: Iterable[Group], features: tuple[str, ...] = ()) -> "Options":
        """Returns the options under which each of these groups is read as itself.

        Then none of them counts as missing, or as another spelling of a group.
        """
        values: dict[str, set[str]] = {}
        for place, column in enumerate(zip(*map(parts_of, groups), strict=True)):
            values.setdefault(features[place] if features else "", set()).update(
                {*column} - {BLANK}
            )
        missing = self.regrouping.missing_values.keeping(values)
        spelling = self.group_spelling
        if spelling == "tidy" and any(tidied(v) != v for each in values.values() for v in each):
            spelling = "exact"
        if missing == self.missing_values and spelling == self.group_spelling:
            return self
        return dataclasses.replace(self, missing_values=missing, group_spelling=spelling)

    def for_scores(self, scores: ArrayLike) -> "Options":
        """Returns `with_count` of the columns of these scores."""
        if not self.outcome.unordered:
            return self
        return self.with_count(score_columns(read_numbers("scores", scores).shape, self.outcome))

    @functools.cached_property
    def regrouping(self) -> Regrouping:
        """How raw values become groups."""
        return Regrouping(self.regroup, self.missing_values, self.group_spelling, not self.cross)

    @property
    def fairness(self) -> Criterion:
        """The criterion that `criterion` names."""
        return CRITERIA[self.criterion]

    @functools.cached_property
    def goal(self) -> Goal:
        """What a solver needs to know, but for ε."""
        ramp = Ramp(self.outcome, 1.0 if self.gamma is None else self.gamma)
        neutral = ramp.neutral(self.level_up)
        if self.outcome.decides:
            ramp = dataclasses.replace(ramp, unknown=(0.0, 0.0))
        assert self.rho is not None
        within = tuple(self.within or ())
        return Goal(
            ramp,
            neutral,
            self.rho,
            self.min_ratio,
            self.level_up,
            within,
            self.is_rho_given,
            self.sums_offsets,
        )

    @property
    def blank_rule(self) -> Rule:
        """The criterion's kind of rule, for no groups."""
        if not self.groups_at_serving:
            return Blend(**vars(self.goal.ramp))
        if not self.cross:
            return Offsets(**vars(self.goal.ramp), common=self.goal.neutral)
        if self.outcome.unordered:
            return Simplex(
                self.outcome, self.goal.ramp.gamma, np.zeros((0, self.outcome.count)), np.zeros(0)
            )
        if self.cuts:
            return TierRamps(self.outcome, tuple(cut.goal.ramp for cut in self.cuts))
        return self.fairness.blank_rule(self.goal.ramp)

    @property
    def gap_is_a_share(self) -> bool:
        """Whether the gap lies in [0, 1], and not in a regression's own units."""
        return self.outcome.decides or self.fairness.one_rate is None

    @property
    def fits_on_labels(self) -> bool:
        """Whether a fit depends on the labels."""
        return self.rho == "labels" or bool(self.fairness.error_rates)

    @property
    def trains_by_sgd(self) -> bool:
        """Whether projected SGD can fit this: one rate in one band, whose width is ε."""
        is_plain = self.min_ratio == 1 and not self.level_up and not self.within
        is_plain &= self.gamma != 0 and not self.assurance and not self.outcome.cutoffs
        return is_plain and self.fairness.one_rate is not None


DECLARATIONS: dict[str, Declaration] = {
    field.name: field.metadata[""] for field in dataclasses.fields(Options) if field.metadata
}
OPTION_NAMES = tuple(DECLARATIONS)
SERVING_OPTIONS = tuple(name for name in DECLARATIONS if not DECLARATIONS[name].affects_fit)
# What the policies on one frontier may differ in.
FRONTIER_VARIES = ("epsilon", *SERVING_OPTIONS)
# Those that every surface takes by name.
STATED_OPTIONS = tuple(name for name in DECLARATIONS if not DECLARATIONS[name].is_implied)

# How an option that declares no `read` is checked.
_CHECKS: dict[Form, Callable[[str, Any], Any]] = {
    "number": check_number,
    "seed": check_seed,
    "flag": check_flag,
}

# Options that make no sense together, each with its refusal.
_CLASHES: tuple[tuple[Callable[[Options], object], str], ...] = (
    (
        lambda o: o.outcome.several and o.criterion != "statistical_parity",
        "{@criterion:{name}} is for a yes or no. Tiers and classes take "
        "{@criterion:statistical_parity} alone, so leave {@criterion} out.",
    ),
    (
        lambda o: o.outcome.cutoffs and o.rho not in ("optimal", "preserve"),
        "{@rho=}{rho} would move every cutoff to the same place, so it does not apply to tiers. "
        "Pass {@rho:optimal} or {@rho:preserve}.",
    ),
    (
        lambda o: o.outcome.unordered and o.rho not in ("optimal", "preserve"),
        "{@rho=}{rho} does not apply to classes, each of which has a rate. Pass {@rho:preserve} or "
        "{@rho:optimal}.",
    ),
    (
        lambda o: (
            o.outcome.unordered and (o.min_ratio != 1 or o.level_up or o.favourable != "high")
        ),
        "{@min_ratio}, {@level_up} and {@favourable} need a favourable answer, and classes have "
        "no order. Leave them out, and set {@epsilon}.",
    ),
    (
        lambda o: o.fairness.for_decisions and not o.outcome.decides,
        "{@criterion:{name}} compares decisions, and {@score_type:{kind}} makes none. Pass "
        "{@criterion:statistical_parity} for equal means, or {@criterion:distribution_parity}.",
    ),
    (
        lambda o: o.fairness.for_decisions is False and o.outcome.decides,
        "{@criterion:{name}} adjusts the scores themselves, so it needs {@score_type:regression}, "
        "not {@score_type:{kind}}. For probabilities, pass that with an {@output_range} of 0 to 1.",
    ),
    (
        lambda o: o.rho == "preserve" and o.fairness.for_decisions is False,
        "{@rho:preserve} keeps the overall rate, and {@criterion:{name}} has none. Leave {@rho} "
        "out.",
    ),
    (
        lambda o: not isinstance(o.rho, str) and o.fairness.one_rate is None,
        "{@rho=}{rho} fixes one common rate, and {@criterion:{name}} has no single rate. Leave "
        "{@rho} out.",
    ),
    (
        lambda o: o.min_ratio != 1 and (o.fairness.one_rate is None or not o.outcome.decides),
        "{@min_ratio} compares one rate of decisions, so it does not apply to {@criterion:{name}} "
        "with {@score_type:{kind}}. Leave it out, and set {@epsilon}.",
    ),
    (
        lambda o: o.assurance and not o.fairness.rates,
        "{@assurance} is a promise about rates or means, so it does not apply to "
        "{@criterion:{name}}. Leave it out, and audit on held-out rows.",
    ),
    (
        lambda o: o.gamma == 0 and o.fairness.one_rate is None,
        "{@gamma=}0 leaves nobody to chance, and {@criterion:{name}} cannot be met without it. "
        "Leave {@gamma} out, or choose a criterion with one rate.",
    ),
    (
        lambda o: o.level_up and o.fairness.one_rate is None,
        "{@level_up} does not apply to {@criterion:{name}}, which cannot be met without taking "
        "from someone. Leave it out, or choose a criterion with one rate.",
    ),
    (
        lambda o: o.level_up and o.rho not in ("optimal", "labels"),
        "{@level_up} only ever gives, so it cannot keep to the fixed budget of {@rho=}{rho}. Leave "
        "one of the two out.",
    ),
    (
        lambda o: (
            o.level_up
            and o.output_range
            and o.output_range[1 if o.favourable == "high" else 0] is not None
        ),
        "{@level_up} lets no value get worse, but the favourable end of {@output_range} would cut "
        "some back. Leave that end open.",
    ),
)

# What `cross=False` and group chances do not take, each with its name.
_NOT_WITH_OFFSETS: tuple[tuple[Callable[[Options], object], str], ...] = (
    (lambda o: o.outcome.unordered, "{@score_type:{kind}}"),
    (lambda o: o.outcome.cutoffs, "several values of {@cutoff}"),
    (lambda o: o.fairness.one_rate is None, "{@criterion:{name}}"),
    (lambda o: o.gamma == 0, "{@gamma=}0"),
    (lambda o: o.level_up, "{@level_up}"),
    (lambda o: o.within, "{@within}"),
)


def options_stored(options: Options) -> dict[str, Any]:
    """Returns the options that differ from their defaults, as values that JSON can hold."""
    defaults = options_as_given(Options())
    given = options_as_given(options)
    plain = json.loads(json.dumps(given, default=dict))
    return {name: plain[name] for name in plain if given[name] != defaults[name]}


def check_solver(solver: Any, options: Options) -> None:
    """Refuses a solver that does not exist, or that cannot fit these options."""
    check_choice("solver", solver, Solver)
    if solver == "sgd" and not options.trains_by_sgd:
        raise InputError(
            "{@solver:sgd} trains a criterion with one rate and {@epsilon} alone. It cannot fit "
            "{@criterion:{name}} with these options ({@min_ratio}, {@level_up}, {@within}, "
            "{@assurance}, tiers and {@gamma=}0 need the exact solver too). Pass {@solver:exact}.",
            name=options.criterion,
        )


def option_values(options: Options) -> dict[str, Any]:
    """Returns the options as keyword arguments."""
    return {name: getattr(options, name) for name in OPTION_NAMES}


def options_as_given(options: Options) -> dict[str, Any]:
    """Returns the keyword arguments that fit as these options do: `rho` is None if none came."""
    return option_values(options) | {"rho": options.rho if options.is_rho_given else None}


def options_among(arguments: Mapping[str, Any]) -> Options:
    """Returns the options among a function's arguments, and passes over the rest."""
    return Options(**{name: arguments[name] for name in OPTION_NAMES if name in arguments})


def options_named(keywords: Mapping[str, Any]) -> Options:
    """Returns the options in a function's `**keywords`, all of which must be options."""
    if unknown := [name for name in keywords if name not in OPTION_NAMES]:
        options = listing(OPTION_NAMES, most=30)
        raise TypeError(f"Unknown argument {listing(unknown)}. The options are {options}.")
    return Options(**keywords)


def _epsilon(value: Any) -> float:
    epsilon = check_number("epsilon", value)
    if epsilon < 0:
        raise InputError(
            "{@epsilon} is the largest gap allowed and must be 0 or more; got {epsilon}. Pass 0 "
            "for equal rates."
        )
    return epsilon


def _min_ratio(value: Any) -> float:
    ratio = check_number("min_ratio", value)
    if not 0 < ratio <= 1:
        raise InputError(
            "{@min_ratio} is the least that the lowest rate may be as a share of the highest, so "
            "it must be above 0 and at most 1; got {ratio:g}. For the four-fifths rule, pass 0.8."
        )
    return ratio


def _assurance(value: Any) -> float:
    if not 0.5 <= (chance := check_number("assurance", value)) < 1:
        raise InputError(
            "{@assurance} is the chance that the limit holds on the population, from 0.5 to under "
            "1; got {chance:g}. For 95%, pass 0.95."
        )
    return chance


def _default_rho(options: Options) -> RhoRule:
    # Levelling up must move the overall rate, and equal distributions have none to keep.
    can_keep_rate = not options.level_up and options.fairness.rates
    return "preserve" if can_keep_rate else "optimal"


def _rho(value: Any, outcome: Outcome) -> RhoRule | float:
    if isinstance(value, str):
        if value not in get_args(RhoRule):
            raise InputError(
                "{@rho} must be a number or one of {choices!l}; got {rho!r}.",
                choices=get_args(RhoRule),
                rho=value,
            )
        if value == "labels" and not outcome.decides:
            raise InputError(
                '{@rho:labels} is for classification. For regression pass "optimal", "preserve" '
                "or the common mean that you want."
            )
        return cast(RhoRule, value)
    rho = check_number("rho", value)
    if not outcome.low <= rho <= outcome.high:
        raise InputError(
            "{@rho} is out of reach: predictions lie in [{low:g}, {high:g}], so no group can "
            'average {rho}. Pass a number in that range, or "optimal".',
            low=outcome.low,
            high=outcome.high,
        )
    return rho
