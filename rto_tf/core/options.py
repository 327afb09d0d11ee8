"""The options of a fit: declared, defaulted and validated here and nowhere else."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, cast, get_args

from rto_tf.core.checks import check_choice, check_flag, check_number, check_seed
from rto_tf.core.criteria.criterion import Criterion
from rto_tf.core.criteria.table import CRITERIA
from rto_tf.core.data.groups import read_feature_names
from rto_tf.core.data.regrouping import Regrouping
from rto_tf.core.data.scales import Favourable, Scale, ScoreType, scale_for
from rto_tf.core.messages import InputError, listing
from rto_tf.core.metadata import Note, read_metadata
from rto_tf.core.rules.ramp import Ramp
from rto_tf.core.rules.rule import Rule
from rto_tf.core.solvers.problem import Goal, RhoRule

UnknownGroup = Literal["unadjusted", "error"]
Solver = Literal["exact", "sgd"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """What to solve for, and how the result treats new rows. `rto_tf.fit` describes each field.

    After construction defaults are filled in, an option that does not apply is None, and so is
    an open end of `output_range`.
    """

    epsilon: float = 0.0
    gamma: float | None = None
    rho: RhoRule | float = "optimal"
    score_type: ScoreType = "probability"
    cutoff: float | None = None
    output_range: tuple[float | None, float | None] | None = None
    unknown_group: UnknownGroup = "unadjusted"
    decision_seed: int = 0
    criterion: str = "statistical_parity"
    min_ratio: float = 1.0
    level_up: bool = False
    within: Sequence[str] | None = None
    score_range: tuple[float, float] | None = None
    favourable: Favourable = "high"
    regroup: Mapping[str, Any] | None = None
    metadata: Mapping[str, Note] | None = None

    def __post_init__(self) -> None:
        scale = self.scale
        check_choice("unknown_group", self.unknown_group, UnknownGroup)
        check_choice("criterion", self.criterion, CRITERIA)
        settled = {
            "epsilon": _epsilon(self.epsilon),
            "gamma": scale.checked_gamma(self.gamma),
            "rho": _rho(self.rho, scale),
            "cutoff": scale.settings["cutoff"],
            "output_range": None if self.output_range is None else scale.settings["output_range"],
            "decision_seed": check_seed("decision_seed", self.decision_seed),
            "min_ratio": _min_ratio(self.min_ratio),
            "level_up": check_flag("level_up", self.level_up),
            "within": read_feature_names(self.within, "within") or None,
            "score_range": scale.domain if scale.ranged else None,
            "regroup": self.regrouping or None,
            "metadata": read_metadata(self.metadata),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        for clashes, refusal in _CLASHES:
            if clashes(self):
                raise InputError(refusal, name=self.criterion, kind=self.score_type, rho=self.rho)

    @functools.cached_property
    def scale(self) -> Scale:
        """What the scores mean."""
        return scale_for(
            self.score_type, self.cutoff, self.output_range, self.score_range, self.favourable
        )

    @functools.cached_property
    def regrouping(self) -> Regrouping:
        """How raw values become groups."""
        return Regrouping(self.regroup)

    @property
    def ramp(self) -> Ramp:
        """The ramp that these options describe, with no thresholds yet."""
        ramp = Ramp(self.scale, self.gamma or 1.0)
        return ramp.harmless() if self.level_up else ramp

    @property
    def fairness(self) -> Criterion:
        """The criterion that `criterion` names."""
        return CRITERIA[self.criterion]

    @property
    def unseen_rule(self) -> Rule:
        """The criterion's kind of rule, for no groups. Every group is unseen to it."""
        return self.fairness.rule(self.ramp, {name: [] for name in self.fairness.parameters})

    @property
    def goal(self) -> Goal:
        """What a solver needs to know, but for ε."""
        return Goal(self.ramp, self.rho, self.min_ratio, self.level_up, tuple(self.within or ()))

    @property
    def gap_is_a_share(self) -> bool:
        """Whether the gap lies in [0, 1], and not in a regression's own units."""
        return self.scale.decides or self.fairness.one_rate is None

    @property
    def fits_on_labels(self) -> bool:
        """Whether a fit depends on the labels."""
        return self.rho == "labels" or bool(self.fairness.error_rates)

    @property
    def trains_by_sgd(self) -> bool:
        """Whether projected SGD can fit this: one rate in one band, whose width is ε."""
        is_plain = self.min_ratio == 1 and not self.level_up and not self.within
        return is_plain and self.fairness.one_rate is not None


# Options that make no sense together, each with its refusal.
_CLASHES: tuple[tuple[Callable[[Options], object], str], ...] = (
    (
        lambda o: o.fairness.decides and not o.scale.decides,
        "{@criterion:{name}} compares decisions, and {@score_type:{kind}} makes none. Pass "
        "{@criterion:statistical_parity} for equal means, or {@criterion:distribution_parity}.",
    ),
    (
        lambda o: o.fairness.decides is False and o.scale.decides,
        "{@criterion:{name}} adjusts the scores themselves, so it needs {@score_type:regression}, "
        "not {@score_type:{kind}}. For probabilities, pass that with an {@output_range} of 0 to 1.",
    ),
    (
        lambda o: o.rho == "preserve" and o.fairness.one_rate != "rate",
        "{@rho:preserve} keeps the overall rate, which only {@criterion:statistical_parity} can "
        "do, not {@criterion:{name}}. Leave {@rho} out.",
    ),
    (
        lambda o: not isinstance(o.rho, str) and o.fairness.one_rate is None,
        "{@rho=}{rho} fixes one common rate, and {@criterion:{name}} has no single rate. Leave "
        "{@rho} out.",
    ),
    (
        lambda o: o.min_ratio != 1 and (o.fairness.one_rate is None or not o.scale.decides),
        "{@min_ratio} compares one rate of decisions, so it does not apply to {@criterion:{name}} "
        "with {@score_type:{kind}}. Leave it out, and set {@epsilon}.",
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
            o.level_up and o.output_range and o.output_range[o.favourable == "high"] is not None
        ),
        "{@level_up} lets no value get worse, but the favourable end of {@output_range} would cut "
        "some back. Leave that end open.",
    ),
)


def options_stored(options: Options) -> dict[str, Any]:
    """Returns the options that differ from their defaults, as values that JSON can hold."""
    default, plain = Options(), json.loads(json.dumps(option_values(options), default=dict))
    return {name: plain[name] for name in plain if getattr(options, name) != getattr(default, name)}


def check_solver(solver: Any, options: Options) -> None:
    """Refuses a solver that does not exist, or that cannot fit these options."""
    check_choice("solver", solver, Solver)
    if solver == "sgd" and not options.trains_by_sgd:
        raise InputError(
            "{@solver:sgd} trains a criterion with one rate and {@epsilon} alone. It cannot fit "
            "{@criterion:{name}} with these options ({@min_ratio}, {@level_up} and {@within} need "
            "the exact solver too). Pass {@solver:exact}.",
            name=options.criterion,
        )


OPTION_NAMES = tuple(field.name for field in dataclasses.fields(Options))
# These say how a rule is served and described. No fit depends on them.
SERVING_OPTIONS = ("unknown_group", "decision_seed", "metadata")
# What the policies on one frontier may differ in.
FRONTIER_VARIES = ("epsilon", *SERVING_OPTIONS)


def option_values(options: Options) -> dict[str, Any]:
    """Returns the options as keyword arguments."""
    return {name: getattr(options, name) for name in OPTION_NAMES}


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
            "for equal rates.",
            epsilon=epsilon,
        )
    return epsilon


def _min_ratio(value: Any) -> float:
    ratio = check_number("min_ratio", value)
    if not 0 < ratio <= 1:
        raise InputError(
            "{@min_ratio} is the least that the lowest rate may be as a share of the highest, so "
            "it must be above 0 and at most 1; got {ratio:g}. For the four-fifths rule, pass 0.8.",
            ratio=ratio,
        )
    return ratio


def _rho(value: Any, scale: Scale) -> RhoRule | float:
    if isinstance(value, str):
        if value not in get_args(RhoRule):
            raise InputError(
                "{@rho} must be a number or one of {choices!l}; got {rho!r}.",
                choices=get_args(RhoRule),
                rho=value,
            )
        if value == "labels" and not scale.decides:
            raise InputError(
                '{@rho:labels} is for classification. For regression pass "optimal", "preserve" '
                "or the common mean that you want."
            )
        return cast(RhoRule, value)
    rho = check_number("rho", value)
    if not scale.low <= rho <= scale.high:
        raise InputError(
            "{@rho} is out of reach: predictions lie in [{low:g}, {high:g}], so no group can "
            'average {rho}. Pass a number in that range, or "optimal".',
            low=scale.low,
            high=scale.high,
            rho=rho,
        )
    return rho
