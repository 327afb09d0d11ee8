"""The tests of pairs: against SciPy, against a search over all pairs, and by exact enumeration."""

import itertools

import numpy as np
import pytest
from scipy import optimize, stats

import rto_tf
from rto_tf.stats import pairs


def measured(yeses, sizes, **settings):
    groups = np.tile(np.arange(len(sizes)), 2)
    counts = np.append(yeses, np.subtract(sizes, yeses))
    return rto_tf.measure(np.repeat([1, 0], len(sizes)), groups, counts=counts, **settings)


@pytest.mark.parametrize("miss", [0.045, 1e-3, 1e-9])
@pytest.mark.parametrize("rows", [1, 5, 100, 100_000])
def test_a_limit_is_clopper_and_pearsons_or_a_little_wider(rows, miss):
    yeses = np.unique(np.r_[np.arange(min(rows, 10)), np.linspace(0, rows - 1, 20)])
    limits = pairs.upper_limits(yeses / rows, np.full(len(yeses), rows), miss)
    chances = stats.beta.sf(limits, yeses + 1, rows - yeses) / miss
    assert 0.89 < chances.min() <= chances.max() < 1.002


@pytest.mark.parametrize("favourable", ["high", "low"])
@pytest.mark.parametrize("seed", range(2))
def test_the_bounds_are_those_of_the_worst_of_all_pairs(seed, favourable):
    random = np.random.default_rng(seed)
    sizes = random.integers(30, 3000, 20)
    yeses = random.binomial(sizes, random.uniform(0.2, 0.6, 20))
    verdict = measured(yeses, sizes, favourable=favourable).check(max_gap=0.1, min_ratio=0.8)
    gap, ratio = verdict.limits.values()
    if favourable == "low":
        yeses = sizes - yeses
    r = yeses / sizes
    j, k = np.nonzero(~np.eye(20, dtype=bool))

    def margins(level, theta):
        down = r - stats.beta.ppf(level, yeses, sizes - yeses + 1)
        up = stats.beta.isf(level, yeses + 1, sizes - yeses) - r
        return np.hypot(down[k], theta * up[j]), np.hypot(up[k], theta * down[j])

    def shown(theta):
        return (r[k] - theta * r[j] - margins(0.0425, theta)[0]).min()

    def not_refuted(theta):
        return (r[k] - theta * r[j] + margins(0.0425 / 380, theta)[1]).min()

    assert (gap.lower, gap.upper) == pytest.approx((-not_refuted(1), -shown(1)), abs=1e-4)
    roots = [optimize.brentq(each, 0, 1) for each in (shown, not_refuted)]
    assert [ratio.lower, ratio.upper] == pytest.approx(roots, abs=1e-4)


def bounds_of_every_table(first, second):
    """Returns the lower and upper bounds on the gap and the ratio, by each group's yeses."""
    rates = np.arange(first + 1)[:, None] / first, np.arange(second + 1)[None, :] / second

    def reaches(miss):
        return [pairs.reaches(r, r, n, miss) for r, n in zip(rates, (first, second), strict=True)]

    (down, up), (other_down, other_up) = reaches(0.05)
    most_gap = np.maximum(
        pairs.most_difference(up, other_down), pairs.most_difference(other_up, down)
    )
    least_ratio = np.minimum(pairs.least_ratio(down, other_up), pairs.least_ratio(other_down, up))
    (down, up), (other_down, other_up) = reaches(0.05 / 2)
    least_gap = np.maximum(
        pairs.least_difference(down, other_up), pairs.least_difference(other_down, up)
    )
    inverse = np.maximum(pairs.least_ratio(down, other_up), pairs.least_ratio(other_down, up))
    return least_gap.clip(0), most_gap.clip(0, 1), least_ratio, 1 / inverse.clip(1)


def test_the_enumeration_has_the_bounds_that_a_verdict_has():
    bounds = bounds_of_every_table(7, 40)
    for yeses in itertools.product((0, 1, 6, 7), (1, 17, 40)):
        gap, ratio = measured(yeses, (7, 40)).check(max_gap=0.1, min_ratio=0.8).limits.values()
        expected = [each[yeses] for each in bounds]
        assert [gap.lower, gap.upper, ratio.lower, ratio.upper] == pytest.approx(expected)


def chance_of(event, rates, other_rates):
    """Returns the exact chance of some tables, at each pair of true rates."""
    first, second = (
        stats.binom.pmf(np.arange(count), count - 1, np.clip(each, 0, 1)[:, None])
        for count, each in zip(event.shape, (rates, other_rates), strict=True)
    )
    return ((first @ event) * second).sum(axis=1)


def worst_errors(first, second):
    """Returns the greatest chances of a false "met" and of a false "breached" at the limit."""
    least_gap, most_gap, least_ratio, most_ratio = bounds_of_every_table(first, second)
    ends = np.geomspace(1e-4, 0.02, 20)
    steps = np.r_[0, ends, np.linspace(0.02, 0.98, 97), 1 - ends, 1]
    cases = [
        (most_gap <= gap, least_gap > gap, steps * (1 - gap) + gap, steps * (1 - gap))
        for gap in (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
    ]
    cases += [
        (least_ratio >= ratio, most_ratio < ratio, steps, ratio * steps)
        for ratio in (0.5, 0.7, 0.8, 0.9, 0.95)
    ]
    errors = [
        [chance_of(event, *rates).max() for event in events]
        for *events, higher, lower in cases
        for rates in ((higher, lower), (lower, higher))
    ]
    return np.max(errors, axis=0)


@pytest.mark.parametrize("sizes", [(5, 5), (10, 100), (60, 60)], ids=str)
def test_at_the_limit_neither_wrong_answer_has_a_chance_of_over_5_percent(sizes):
    assert worst_errors(*sizes).max() <= 0.05


@pytest.mark.slow
@pytest.mark.simulation
def test_that_holds_for_groups_of_5_to_1000_rows():
    sizes = (5, 7, 10, 14, 20, 30, 50, 100, 200, 500, 1000)
    errors = [worst_errors(*pair) for pair in itertools.combinations_with_replacement(sizes, 2)]
    print("met {:.4f}, breached {:.4f}".format(*np.max(errors, axis=0)))
    assert np.max(errors) <= 0.05


def test_two_equal_groups_of_1600_meet_a_gap_of_5_points_four_times_in_five():
    is_met = bounds_of_every_table(1600, 1600)[1] <= 0.05
    (chance,) = chance_of(is_met, [0.3], [0.3])
    print(f"met {chance:.3f}")
    assert chance >= 0.8
