"""The options of a fit: declared, defaulted and validated here and nowhere else."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, cast, get_args

from rto_tf.core.checks import check_choice, check_number, check_seed
from rto_tf.core.criteria.criterion import Criterion
from rto_tf.core.criteria.table import CRITERIA
from rto_tf.core.data.scales import Scale, ScoreType, scale_for
from rto_tf.core.messages import InputError, listing
from rto_tf.core.rules.ramp import Ramp
from rto_tf.core.solvers.problem import Goal, RhoRule

UnknownGroup = Literal["unadjusted", "error"]
Solver = Literal["exact", "sgd"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """What to solve for, and how the result treats new rows. `rto_tf.fit` describes each field.

    After construction defaults are filled in, an option that does not apply is None, and so is
    an open end of `output_range`.
    """

    criterion: ClassVar[str] = "statistical_parity"

    epsilon: float = 0.0
    gamma: float | None = None
    rho: RhoRule | float = "optimal"
    score_type: ScoreType = "probability"
    cutoff: float | None = None
    output_range: tuple[float | None, float | None] | None = None
    unknown_group: UnknownGroup = "unadjusted"
    decision_seed: int = 0

    def __post_init__(self) -> None:
        scale = self.scale
        check_choice("unknown_group", self.unknown_group, UnknownGroup)
        settled = {
            "epsilon": _epsilon(self.epsilon),
            "gamma": scale.checked_gamma(self.gamma),
            "rho": _rho(self.rho, scale),
            "cutoff": scale.settings["cutoff"],
            "output_range": None if self.output_range is None else scale.settings["output_range"],
            "decision_seed": check_seed("decision_seed", self.decision_seed),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)

    @functools.cached_property
    def scale(self) -> Scale:
        """What the scores mean."""
        return scale_for(self.score_type, self.cutoff, self.output_range)

    @property
    def ramp(self) -> Ramp:
        """The ramp that these options describe, with no thresholds yet."""
        return Ramp(self.scale, self.gamma or 1.0)

    @property
    def fairness(self) -> Criterion:
        """The criterion that `criterion` names."""
        return CRITERIA[self.criterion]

    @property
    def goal(self) -> Goal:
        """What a solver needs to know, but for ε."""
        return Goal(self.ramp, self.rho)


OPTION_NAMES = tuple(field.name for field in dataclasses.fields(Options))


def option_values(options: Options) -> dict[str, Any]:
    """Returns the options as keyword arguments."""
    return {name: getattr(options, name) for name in OPTION_NAMES}


def options_among(arguments: Mapping[str, Any]) -> Options:
    """Returns the options among a function's arguments, and passes over the rest."""
    return Options(**{name: arguments[name] for name in OPTION_NAMES if name in arguments})


def options_named(keywords: Mapping[str, Any]) -> Options:
    """Returns the options in a function's `**keywords`, all of which must be options."""
    if unknown := [name for name in keywords if name not in OPTION_NAMES]:
        raise TypeError(
            f"Unknown argument {listing(unknown)}. The options are {listing(OPTION_NAMES)}."
        )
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
