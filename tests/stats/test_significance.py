"""Each group's test against its reference, beside SciPy's."""

import numpy as np
import pytest
from scipy import stats

import rto_tf
from rto_tf.stats import bounds


def of_counts(counts, **settings):
    """Measures the yeses and the noes of group a, and then those of group b."""
    return rto_tf.measure([1, 0, 1, 0], list("aabb"), counts=counts, **settings)


def test_a_hand_worked_case_as_rows_and_as_counts():
    counts = [48, 32, 12, 28]
    rows = rto_tf.measure(np.repeat([1, 0, 1, 0], counts), np.repeat(list("aabb"), counts))
    for result in (rows, of_counts(counts)):
        figures = result.groups["b"]
        assert (figures.ratio, figures.difference, figures.shortfall) == pytest.approx(
            (0.5, -0.3, 8)
        )
        assert (round(figures.z, 3), round(figures.p_value, 5)) == (3.098, 0.00341)
        assert (result.reference, result.rows, result.groups["a"].z) == ("a", 120, None)
        assert result.to_frame().loc["b", "shortfall"] == result.to_dict()["groups"][1]["shortfall"]
    assert of_counts(counts).gap_bound == rows.gap_bound


def test_where_a_yes_is_a_flag_the_shortfall_is_in_people_left_clear():
    result = of_counts([32, 48, 28, 12], favourable="low")
    figures = result.groups["b"]
    assert result.reference == "a"
    assert (figures.ratio, figures.difference, figures.shortfall) == pytest.approx((0.5, 0.3, 8))


@pytest.mark.parametrize("most", [4, 40, 4000])
def test_the_tests_of_counts_are_fishers_and_the_pooled_z(most):
    rng = np.random.default_rng(most)
    for _ in range(25):
        table = rng.integers(1, most, (2, 2))
        table[0, 0] *= rng.random() > 0.2
        figures = of_counts(table.ravel(), reference="a").groups["b"]
        assert figures.p_value == pytest.approx(stats.fisher_exact(table)[1], rel=1e-6, abs=1e-200)
        assert figures.z**2 == pytest.approx(stats.chi2_contingency(table, correction=False)[0])


def test_a_billion_people_are_tested_without_listing_every_table():
    table = np.array([[250_000_000, 250_000_000], [250_030_000, 249_970_000]])
    result = of_counts(table.ravel())
    assert result.rows == 10**9
    assert result.groups["a"].p_value == pytest.approx(stats.chi2_contingency(table)[1], rel=1e-4)


def test_uneven_weights_and_repeated_people_get_the_normal_test_on_effective_rows():
    yes = np.repeat([1, 0, 1, 0], [48, 32, 12, 28])
    group = np.repeat(list("ab"), [80, 40])
    twice = rto_tf.measure(np.tile(yes, 2), np.tile(group, 2), keys=np.tile(np.arange(120), 2))
    weighted = rto_tf.measure(yes, group, sample_weight=np.tile([1, 3], 60))
    for result, z in ((twice, 3.0984), (weighted, 3.0984 * 0.8**0.5)):
        assert result.groups["b"].z == pytest.approx(z, abs=1e-4)
        assert result.groups["b"].p_value == pytest.approx(2 * stats.norm.sf(z), rel=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_regression_gets_welchs_test_and_the_standardised_difference(seed):
    rng = np.random.default_rng(seed)
    a = rng.normal(10, 1, 150)
    b = rng.normal(9.7, 3, 110)
    group = np.repeat(list("ab"), [150, 110])
    figures = rto_tf.measure(np.append(a, b), group, score_type="regression", reference="a").groups[
        "b"
    ]
    assert (figures.z, figures.p_value) == pytest.approx(stats.ttest_ind(a, b, equal_var=False)[:2])
    cohen = stats.ttest_ind(b, a)[0] * np.sqrt(1 / 150 + 1 / 110)
    assert figures.standardised_difference == pytest.approx(cohen)
    assert figures.shortfall is None


@pytest.mark.parametrize("rows", [5, 10**6, 10**6 + 2, 10**9])
def test_the_radius_of_a_mean_is_students_for_any_number_of_rows(rows):
    (radius,) = bounds.mean_radius(np.array([rows - 1.0]), np.array([1.0 * rows]), 1e-4)
    assert radius == pytest.approx(stats.t.isf(5e-5, rows - 1), abs=1e-9)
