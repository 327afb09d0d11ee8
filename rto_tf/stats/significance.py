"""Each group against its reference: the difference, a test of it, and the shortfall."""

import functools
import math

import numpy as np

from rto_tf.base.types import Floats, Ints
from rto_tf.stats.comparison import Rates
from rto_tf.stats.sums import GroupMeans

# With a count that varies by more than this, the exact test is the normal one to four digits.
_MOST_SPREAD = 1e5
FISHER = "Fisher's exact test"
Z_TEST = "two-proportion z-test"
WELCH = "Welch's t-test"


def against_reference(
    means: GroupMeans, rates: Rates
) -> tuple[dict[str, Floats], list[str | None]]:
    """Returns figures by the names that `GroupMeasurement` uses (NaN: none), and their tests."""
    ref = rates.references
    n = means.sizes
    values = means.values
    difference = np.where(ref < 0, np.nan, values - values[ref])
    # How far the group is on the unfavourable side of its reference.
    behind = np.where(ref == np.arange(len(ref)), np.nan, difference)
    if rates.settings.outcome.favourable == "high":
        behind = -behind
    with np.errstate(divide="ignore", invalid="ignore"):
        if rates.variances is not None:
            figures = _welch(behind, difference, n, rates.variances, ref)
            return {"difference": difference, **figures}, _named(WELCH, figures["p_value"])
        pooled = (n * values + (n * values)[ref]) / (n + n[ref])
        error = np.sqrt((pooled * (1 - pooled)).clip(0) * (1 / n + 1 / n[ref]))
        z = np.where(abs(behind) < 1e-13, 0 * error, behind / error)
    p_values = np.array([math.erfc(abs(each) / math.sqrt(2)) for each in z.tolist()])
    yeses = means.rows * values
    is_whole = np.isclose(n, means.rows, 1e-9) & np.isclose(yeses, yeses.round(), 1e-13, 1e-6)
    is_whole &= means.slack == 0
    exact = np.flatnonzero(is_whole & is_whole[ref] & (error / (1 / n + 1 / n[ref]) < _MOST_SPREAD))
    exact = exact[np.isfinite(z[exact])]
    table = np.stack([yeses, means.rows], axis=1).round()
    p_values[exact] = [fisher(*row) for row in np.hstack([table, table[ref]])[exact].tolist()]
    weights = means.weights
    shortfall = behind * weights * (weights[ref] / (weights + weights[ref]))
    tests = _named(Z_TEST, p_values)
    for group in exact.tolist():
        tests[group] = FISHER
    figures = {"difference": difference, "z": z, "p_value": p_values}
    return figures | {"shortfall": shortfall.round(9) + 0}, tests


def _named(test: str, p_values: Floats) -> list[str | None]:
    return [test if math.isfinite(p) else None for p in p_values.tolist()]


@functools.lru_cache(maxsize=4096)
def fisher(yeses: float, rows: float, other_yeses: float, other_rows: float) -> float:
    """Returns Fisher's two-sided p-value: the chance of a table no likelier than this one.

    It sums only the tables whose chance a float can hold, so a billion rows take milliseconds.
    """
    total = rows + other_rows
    drawn = yeses + other_yeses
    mean = drawn * rows / total
    spread = math.sqrt(mean * (1 - drawn / total) * other_rows / total)
    if abs(yeses - mean) > 40 * spread + 200:
        return 0.0
    reach = abs(yeses - mean) + 10 * spread + 40
    least = max(0, drawn - other_rows, math.floor(mean - reach))
    k = np.arange(least, min(rows, drawn, math.ceil(mean + reach)), dtype=np.float64)
    # The logarithm of each table's chance, from its ratio to that of the one before.
    steps = (rows - k) * (drawn - k) / ((k + 1) * (other_rows - drawn + k + 1))
    logs = np.append(0, np.log(steps).cumsum())
    chances = np.exp(logs - logs.max())
    return float(chances[logs <= logs[int(yeses - least)] + 1e-9].sum() / chances.sum())


def _welch(
    behind: Floats, difference: Floats, sizes: Floats, variances: Floats, ref: Ints
) -> dict[str, Floats]:
    # Imported here, as it takes longer to load than a fit does to run.
    from scipy.special import stdtr

    freedom = np.where(sizes > 2 - 1e-9, sizes - 1, np.nan)
    errors = variances / freedom
    squares = variances * sizes
    both = errors + errors[ref]
    t = behind / np.sqrt(both)
    shared = both**2 / (errors**2 / freedom + (errors**2 / freedom)[ref])
    spread = np.sqrt((squares + squares[ref]) / (freedom + freedom[ref]))
    return {
        "z": t,
        "p_value": 2 * stdtr(shared, -abs(t)),
        "standardised_difference": difference / spread,
    }
