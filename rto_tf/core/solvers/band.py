"""Places the band that every group's rate must lie in, and reads off the thresholds.

The band is ε wide, with its centre at ρ. The cheapest way into it is always the same: a group whose
rate is inside keeps a common threshold, called ν, and any other group gets the threshold that
takes it to the nearer edge. ν is 0, the base model's own cutoff, unless the overall rate has to
move. So all that is left to choose is where the band lies, and ν.

Below, t_k is group k's threshold, and π_k is its share of the weight.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from rto_tf.core.solvers.rate_curves import RateCurves
from rto_tf.core.solvers.roots import bracket_root
from rto_tf.core.types import Floats


@dataclasses.dataclass(frozen=True)
class Placement:
    """Each group's threshold, and ν, the threshold that the groups inside the band share."""

    thresholds: Floats
    nu: float = 0.0


def at_fixed_rho(curves: RateCurves, epsilon: float, rho: float) -> Placement:
    """Returns the thresholds for the band around `rho`."""
    rates = curves.rates(0.0)
    thresholds = np.zeros(len(rates))
    floor, ceiling = rho - epsilon / 2, rho + epsilon / 2
    for edge, outside in ((floor, floor - rates), (ceiling, rates - ceiling)):
        # In a gap between scores these two lie at its ends; elsewhere they all but coincide.
        middle = (
            curves.thresholds(edge + curves.noise) + curves.thresholds(edge - curves.noise)
        ) / 2
        if not curves.low + curves.noise < edge < curves.high - curves.noise:
            middle = curves.thresholds(edge)
        np.copyto(thresholds, middle, where=outside > curves.noise)
    return Placement(thresholds)


def at_best_rho(curves: RateCurves, epsilon: float, nu: float = 0.0) -> Placement:
    """Returns the thresholds for the band that costs least.

    t_k - ν is the price of moving group k's rate any further. Lifting the band relieves the groups
    that are held down at its ceiling, and burdens those held up at its floor. At the best place
    the two cancel: Σ π_k (t_k - ν) = 0. That sum falls as the band rises, so this finds its root.
    """
    rates = curves.rates(nu)
    if np.ptp(rates) <= epsilon + curves.noise:
        return Placement(np.full(len(rates), nu), nu)
    shares = curves.totals / curves.totals.sum()

    def thresholds(floor: float) -> Floats:
        ceiling = floor + epsilon
        at_floor = curves.thresholds(floor)
        at_ceiling = curves.thresholds(ceiling) if epsilon else at_floor
        # A band that reaches an end of the range does not bind on that side.
        raised = np.minimum(at_floor, nu) if floor > curves.low else nu
        return np.maximum(raised, at_ceiling) if ceiling < curves.high else np.asarray(raised)

    def balance(floor: float) -> float:
        return float(shares @ thresholds(floor)) - nu

    noise = curves.noise
    left, right = bracket_root(balance, rates.min() - noise, rates.max() - epsilon + noise, noise)
    # The sum jumps where a group's root is an interval, and the optimum often sits on a jump.
    # Widening takes in every jump at this ρ, whichever way rounding fell; all thresholds between
    # the two ends give the same rates, and one mix of them makes the sum 0.
    upper, lower = thresholds(left - noise), thresholds(right + noise)
    above, below = shares @ upper - nu, shares @ lower - nu
    mix = min(max(above / (above - below), 0.0), 1.0) if above > below else 0.0
    return Placement(upper + mix * (lower - upper), nu)


def at_overall_rate(curves: RateCurves, epsilon: float, budget: float) -> Placement:
    """Returns the cheapest thresholds under which the overall rate is `budget`.

    Raising ν lowers every rate, so this finds the ν that meets the budget, with the best band for
    each ν that it tries.
    """
    shares = curves.totals / curves.totals.sum()
    slack = 10 * curves.noise

    def overall(nu: float) -> float:
        return float(shares @ curves.rates(at_best_rho(curves, epsilon, nu).thresholds))

    def nu_for(rate: float) -> float:
        tolerance = 1e-14 * (curves.last - curves.first)
        return bracket_root(lambda nu: overall(nu) - rate, curves.first, curves.last, tolerance)[1]

    if abs(overall(0.0) - budget) <= slack:
        return at_best_rho(curves, epsilon)
    # Where a stretch of ν meets the budget, take its middle, or else its finite end.
    ends = [nu_for(r) for r in (budget + slack, budget - slack) if curves.low < r < curves.high]
    return at_best_rho(curves, epsilon, sum(ends) / len(ends))


def at_best_gain(
    curves: RateCurves, epsilon: float, gain: Callable[[Floats], float], gamma: float
) -> Placement:
    """Searches for the ν whose thresholds have the greatest `gain`.

    The gain has many local peaks, none much narrower than the ramp. So scan at a quarter of the
    ramp's width, then close in on the best few.
    """
    gains: dict[float, float] = {}

    def best(candidates: Floats, keep: int) -> list[float]:
        nus = candidates.tolist()
        gains.update((nu, gain(at_best_rho(curves, epsilon, nu).thresholds)) for nu in nus)
        # Among equals the one nearest 0 wins, so that rounding does not choose.
        return sorted(nus, key=lambda nu: (-round(gains[nu], 11), abs(nu)))[:keep]

    span = curves.last - curves.first
    grid = np.linspace(curves.first, curves.last, int(np.clip(4 * span / gamma, 64, 400)))
    peaks, spacing = best(np.append(grid, 0.0), 4), grid[1] - grid[0]
    for keep in (2, 1, 1, 1):
        peaks = best(np.add.outer(peaks, np.linspace(-spacing, spacing, 9)).ravel(), keep)
        spacing /= 4
    return at_best_rho(curves, epsilon, peaks[0])
