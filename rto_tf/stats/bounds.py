"""Intervals that hold for all groups' rates at once, and the bound on the gap that follows."""

import functools
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from rto_tf.base.types import Floats, Ints

# A figure, and the two groups that set it.
Pair = tuple[float, int, int]
# The groups that may be the higher one of a pair, and those that may be the lower one.
Sides = tuple[Ints, Ints]

# The shares of c that the higher group may take. Between two of them, the bound changes by under
# 1e-5 of its margin.
_SPLITS = np.sin(np.linspace(0, math.pi / 2, 257)) ** 2


def dkw_radius(effective_rows: Floats, miss: float) -> Floats:
    """Returns √(ln(2K/δ) / 2n), which holds even for thresholds fitted on the same rows.

    h is a mixture of step functions, so the Dvoretzky–Kiefer–Wolfowitz inequality covers it.
    """
    return np.sqrt(math.log(2 * len(effective_rows) / miss) / (2 * effective_rows))


def held_out_interval(rates: Floats, effective_rows: Floats, miss: float) -> tuple[Floats, Floats]:
    """Returns the true rates q with n · KL(rate ‖ q) ≤ ln(2K/δ).

    This is Hoeffding's bound for any variable in [0, 1]. It needs rows that the fit did not see,
    holds at every n, and is never wider than `dkw_radius`.
    """
    allowed = 2 * dkw_radius(effective_rows, miss) ** 2
    low, high = farthest_rates(rates, allowed, np.array([[0.0], [1.0]]))
    return low, high


def farthest_rates(rates: Floats, allowed: Floats, end: Floats | float) -> Floats:
    """Returns the q nearest to `end`, which is 0 or 1, for which KL(rate ‖ q) ≤ `allowed`."""
    rates = np.clip(rates, 0, 1)
    # Both take the shape of all three arguments, and are NaN wherever one of them is.
    inside = rates + 0 * allowed + 0 * end
    outside = end + 0 * allowed + 0 * rates
    for _ in range(45):
        middle = (inside + outside) / 2
        is_inside = (
            _relative_entropy(rates, middle) + _relative_entropy(1 - rates, 1 - middle) <= allowed
        )
        inside = np.where(is_inside, middle, inside)
        outside = np.where(is_inside, outside, middle)
    return outside


def mean_radius(variances: Floats, effective_rows: Floats, miss: float) -> Floats:
    """Returns the radius of Student's interval for each mean; NaN for a group of under 2 rows."""
    freedom = np.where(effective_rows > 2 - 1e-9, effective_rows - 1, np.nan)
    return _student(freedom, miss / (2 * len(variances))) * np.sqrt(variances / freedom)


def _student(freedom: Floats, tail: float) -> Floats:
    """Returns the quantiles above which this share of Student's distribution lies."""
    if (freedom > 1e6).all():
        # The first term of its expansion around the normal one is then right to 1e-9.
        z = -statistics.NormalDist().inv_cdf(tail)
        return z + (z**3 + z) / (4 * freedom)
    # Imported here, as it takes longer to load than a fit does to run.
    from scipy.special import stdtrit

    return -stdtrit(freedom, tail)


def cost_radius(variance: float, effective_rows: float, miss: float, is_share: bool) -> float:
    """Returns how far a true mean may lie to one side of the measured one: Student's bound.

    A share also gets ln(1/δ) / n, the most that may be rows of a kind that the sample has none of.
    """
    (radius,) = mean_radius(np.array([variance]), np.array([effective_rows]), 2 * min(miss, 0.5))
    if is_share:
        radius += math.log(1 / miss) / effective_rows
    return float(radius)


def outermost(low: Floats, high: Floats, tops: Ints, bottoms: Ints) -> Sides:
    """Returns the two highest tops and the two lowest bottoms, as no group can be both ends."""
    return tops[np.argsort(-high[tops])[:2]], bottoms[np.argsort(low[bottoms])[:2]]


def widest_gap(low: Floats, high: Floats, tops: Ints, bottoms: Ints) -> Pair:
    """Returns the greatest `high[j] - low[k]` for j in `tops` and another k in `bottoms`."""
    tops, bottoms = outermost(low, high, tops, bottoms)
    return max((float(high[j] - low[k]), int(j), int(k)) for j in tops for k in bottoms if j != k)


def _relative_entropy(p: Floats, q: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(p > 0, p * np.log(p / q), 0.0)


class PairBound:
    """How far apart the true rates of two groups of one stratum may be.

    The rows must be held out. Only the pair that truly has the largest gap matters, and that pair
    does not depend on the rows, so the number of groups costs nothing. For a group with n rows, the
    measured rate r and the true rate q, each one-sided n·KL(r ‖ q) is at most as large as an Exp(1)
    variable. The sum of two exceeds c with a chance of at most (1 + c)·e^(-c). So that pair obeys

        n_j·KL(r_j ‖ q_j) + n_k·KL(r_k ‖ q_k) ≤ c,

    and the bound is the largest q_j - q_k that any pair can have under that condition. `low` and
    `high` are the measured rates, which buckets may leave uncertain.
    """

    def __init__(
        self, low: Floats, high: Floats, sizes: Floats, sides: Sequence[Sides], miss: float
    ):
        budgets = _budget(miss) * _SPLITS
        self._tops = [groups[_contenders(high[groups], sizes[groups])] for groups, _ in sides]
        self._bottoms = [groups[_contenders(-low[groups], sizes[groups])] for _, groups in sides]
        tops = np.concatenate(self._tops)
        bottoms = np.concatenate(self._bottoms)
        # A rate falls as far as its complement can rise, so one search serves both.
        rates = np.concatenate([high[tops], 1 - low[bottoms]])[:, None]
        allowed = np.concatenate(
            [budgets / sizes[tops, None], budgets[::-1] / sizes[bottoms, None]]
        )
        reached = farthest_rates(rates, allowed, 1.0)
        self._most = np.split(reached[: len(tops)], np.cumsum([*map(len, self._tops)])[:-1])
        self._least = np.split(1 - reached[len(tops) :], np.cumsum([*map(len, self._bottoms)])[:-1])

    def greatest(self, distance: Callable[[Floats, Floats], Floats]) -> Pair:
        """Returns the greatest `distance(q_j, q_k)`, and j and k. It must rise as they part."""
        pairs = []
        splits = np.arange(len(_SPLITS))
        strata = zip(self._tops, self._most, self._bottoms, self._least, strict=True)
        for tops, most, bottoms, least in strata:
            # One group cannot be both ends, so the runners-up count too.
            for j in np.argsort(-most, axis=0)[:2]:
                for k in np.argsort(least, axis=0)[:2]:
                    values = distance(most[j, splits], least[k, splits])
                    values = np.where(tops[j] == bottoms[k], -np.inf, values)
                    best = values.argmax()
                    pairs.append((float(values[best]), int(tops[j[best]]), int(bottoms[k[best]])))
        return max(pairs)


@functools.cache
def _budget(miss: float) -> float:
    """Returns the c for which (1 + c)·e^(-c) is `miss`; 4.744 for 0.05."""
    low = 0.0
    high = 100.0
    for _ in range(60):
        middle = (low + high) / 2
        if (1 + middle) * math.exp(-middle) > miss:
            low = middle
        else:
            high = middle
    return high


def _contenders(rates: Floats, sizes: Floats) -> Ints:
    """Returns the groups that can be highest or next. A rate on fewer rows reaches further."""
    order = np.lexsort((sizes, -rates))
    kept = []
    for _ in range(2):
        fewest_above = np.minimum.accumulate(np.append(np.inf, sizes[order]))[:-1]
        is_unbeaten = sizes[order] < fewest_above
        kept.append(order[is_unbeaten])
        order = order[~is_unbeaten]
    return np.concatenate(kept)
