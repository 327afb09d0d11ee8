"""A rule from each group's cutoffs, which are in the model's own units."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rto_tf.base.messages import InputError
from rto_tf.base.types import Floats
from rto_tf.rules.ramp import Ramp
from rto_tf.rules.rule import Rule, as_lists, read_lists, read_parameter
from rto_tf.rules.tiers import TierRamps

# Past this logit, a float64 cannot tell its probability from 1 well enough to hold a cutoff.
_LARGEST_LOGIT = 25.0


def rule_at_cutoffs(blank: Rule, cutoffs: Sequence[Any]) -> Rule:
    """Returns a rule of this kind for a cutoff per group or, for tiers, a list of them."""
    if isinstance(blank, Ramp):
        return blank.at(_thresholds(blank, read_parameter("cutoffs", cutoffs)))
    assert isinstance(blank, TierRamps)
    by_group = read_lists("cutoffs", cutoffs, len(blank.ramps))
    if (is_falling := (np.diff(by_group) < 0).any(axis=1)).any():
        raise InputError(
            "Each group's {@cutoffs} must rise; got {given!l}. List them from the lowest up.",
            given=by_group[is_falling][0].tolist(),
        )
    thresholds = np.stack(list(map(_thresholds, blank.ramps, by_group.T)), axis=1)
    return blank.with_parameters({"thresholds": as_lists(thresholds)})


def _thresholds(ramp: Ramp, cutoffs: Floats) -> Floats:
    """Returns the thresholds that put a step, or the middle of a ramp, at these scores."""
    scale = ramp.outcome.scale
    low, high = scale.domain if scale.bounded else (-_LARGEST_LOGIT, _LARGEST_LOGIT)
    if (is_outside := (cutoffs < low) | (cutoffs > high)).any():
        raise InputError(
            "{@cutoffs} must lie from {low:g} to {high:g} for {@score_type:{kind}}; got {value:g}. "
            "Give them in the units of the scores, and check {@score_type}.",
            kind=scale.name,
            value=cutoffs[is_outside][0],
        )
    thresholds = scale.gain * (scale.x(cutoffs) - ramp.outcome.cutoff)
    if ramp.gamma:
        return thresholds + ramp.centred
    # Rounding must not put a step under its cutoff, where a score right on it would get a yes.
    nudge = math.ulp(1.0)
    while (is_under := ramp.at(thresholds).lines()[0] < cutoffs).any():
        thresholds[is_under] += nudge
        nudge *= 2
    return thresholds
