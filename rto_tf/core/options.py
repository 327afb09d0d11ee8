"""The options of a fit: declared, defaulted and validated here and nowhere else."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from rto_tf.core.messages import InputError, listing

ScoreType = Literal["probability", "logit", "margin", "regression"]
RhoRule = Literal["optimal", "preserve", "labels"]
UnknownGroup = Literal["unadjusted", "error"]
Solver = Literal["exact", "sgd"]

DEFAULT_GAMMA = 0.05
DEFAULT_CUTOFF = 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """What to solve for, and how the result treats new rows. `rto_tf.fit` describes each field.

    After construction `gamma` is None only for regression, `cutoff` is None only for margins
    and regression, and an open end of `output_range` is None.
    """

    epsilon: float = 0.0
    gamma: float | None = None
    rho: RhoRule | float = "optimal"
    score_type: ScoreType = "probability"
    cutoff: float | None = None
    output_range: tuple[float | None, float | None] | None = None
    unknown_group: UnknownGroup = "unadjusted"
    decision_seed: int = 0

    def __post_init__(self) -> None:
        check_choice("score_type", self.score_type, ScoreType)
        check_choice("unknown_group", self.unknown_group, UnknownGroup)
        output_range = _output_range(self)
        settled = {
            "epsilon": _epsilon(self),
            "gamma": _gamma(self),
            "rho": _rho(self, output_range),
            "cutoff": _cutoff(self),
            "output_range": output_range,
            "decision_seed": check_seed("decision_seed", self.decision_seed),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)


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


def check_choice(name: str, value: Any, choices: Any) -> None:
    """Refuses a value that is not among those of the Literal type `choices`."""
    if not isinstance(value, str) or value not in get_args(choices):
        raise InputError(
            "{name!a} must be one of {choices!l}; got {value!r}.",
            name=name,
            choices=get_args(choices),
            value=value,
        )


def check_number(name: str, value: Any) -> float:
    """Returns a finite number as a float."""
    if not _is_number(value) or not abs(value) < 1e300:
        raise InputError("{name!a} must be a finite number; got {value!r}.", name=name, value=value)
    return float(value)


def check_whole(name: str, value: Any, least: int, most: int) -> int:
    """Returns a whole number in [least, most]."""
    is_whole = _is_number(value) and isinstance(value, numbers.Integral)
    if not is_whole or not least <= int(value) <= most:
        raise InputError(
            "{name!a} must be a whole number from {least:,} to {most:,}; got {value!r}.",
            name=name,
            least=least,
            most=most,
            value=value,
        )
    return int(value)


def check_seed(name: str, value: Any) -> int:
    """Returns a seed that both NumPy and TensorFlow accept."""
    return check_whole(name, value, 0, 2**63 - 1)


def check_confidence(value: Any) -> float:
    """Returns a confidence level."""
    confidence = check_number("confidence", value)
    if not 0 < confidence < 1:
        raise InputError(
            "{@confidence} must lie strictly between 0 and 1, such as 0.95; got {value}.",
            value=value,
        )
    return confidence


def check_range(name: str, value: Any, *, open_ends: bool = False) -> tuple[float, float]:
    """Returns (low, high). With `open_ends`, an end that is None or infinite is infinite."""
    is_sequence = isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1
    if isinstance(value, str | bytes) or not is_sequence or len(value) != 2:
        raise InputError(
            "{name!a} must be a pair (low, high); got {value!r}.", name=name, value=value
        )
    low, high = (
        infinity if open_ends and end in (None, infinity) else check_number(name, end)
        for end, infinity in zip(value, (-math.inf, math.inf), strict=True)
    )
    if low >= high:
        raise InputError(
            "{name!a} must be (low, high) with low < high; got {value!r}.", name=name, value=value
        )
    return low, high


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _refuse(name: str, options: Options, reason: str) -> None:
    value = getattr(options, name)
    if value is not None:
        raise InputError(
            "{name!a} does not apply to {@score_type:{score_type}}, {reason}; got {value!r}. "
            "Leave {name!a} out.",
            name=name,
            score_type=options.score_type,
            reason=reason,
            value=value,
        )


def _epsilon(options: Options) -> float:
    epsilon = check_number("epsilon", options.epsilon)
    if epsilon < 0:
        raise InputError(
            "{@epsilon} is the largest gap allowed and must be 0 or more; got {epsilon}. Pass 0 "
            "for equal rates.",
            epsilon=epsilon,
        )
    return epsilon


def _gamma(options: Options) -> float | None:
    if options.score_type == "regression":
        _refuse("gamma", options, "which has no ramp to widen")
        return None
    gamma = DEFAULT_GAMMA if options.gamma is None else check_number("gamma", options.gamma)
    if gamma <= 0:
        raise InputError(
            "{@gamma} is the width of the ramp and must be above 0; got {gamma}. For a nearly "
            "hard threshold, pass 0.001.",
            gamma=gamma,
        )
    return gamma


def _cutoff(options: Options) -> float | None:
    if options.score_type in ("margin", "regression"):
        _refuse("cutoff", options, "which is not a probability")
        return None
    cutoff = DEFAULT_CUTOFF if options.cutoff is None else check_number("cutoff", options.cutoff)
    if not 0 < cutoff < 1:
        raise InputError(
            "{@cutoff} must lie strictly between 0 and 1; got {cutoff}. Give it as a probability, "
            "also for logits.",
            cutoff=cutoff,
        )
    return cutoff


def _output_range(options: Options) -> tuple[float | None, float | None] | None:
    if options.score_type != "regression":
        _refuse("output_range", options, "whose predictions lie in [0, 1]")
    if options.output_range is None:
        return None
    low, high = check_range("output_range", options.output_range, open_ends=True)
    return (None if math.isinf(low) else low, None if math.isinf(high) else high)


def _rho(
    options: Options, output_range: tuple[float | None, float | None] | None
) -> RhoRule | float:
    regression = options.score_type == "regression"
    if isinstance(options.rho, str):
        if options.rho not in get_args(RhoRule):
            raise InputError(
                "{@rho} must be a number or one of {choices!l}; got {rho!r}.",
                choices=get_args(RhoRule),
                rho=options.rho,
            )
        if regression and options.rho == "labels":
            raise InputError(
                '{@rho:labels} is for classification. For regression pass "optimal", "preserve" '
                "or the common mean that you want."
            )
        return options.rho
    rho = check_number("rho", options.rho)
    low, high = check_range("output_range", output_range or (None, None), open_ends=True)
    if not regression:
        low, high = 0, 1
    if not low <= rho <= high:
        raise InputError(
            "{@rho} is out of reach: predictions lie in [{low}, {high}], so no group can average "
            '{rho}. Pass a number in that range, or "optimal".',
            low=low,
            high=high,
            rho=rho,
        )
    return rho
