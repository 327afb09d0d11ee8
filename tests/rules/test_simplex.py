"""The projection onto the simplex, and the chances of each class."""

import numpy as np
import pytest

from rto_tf.rules.simplex import chances, project


def test_hand_worked_rows():
    values = np.array([[0.2, 0.3, 0.5], [7, 7, 7], [1, 0.5, -3], [0, 1, 0], [-4, -9, -4]])
    expected = [[0.2, 0.3, 0.5], [1 / 3] * 3, [0.75, 0.25, 0], [0, 1, 0], [0.5, 0, 0.5]]
    np.testing.assert_allclose(project(values), expected, rtol=0, atol=1e-15)


@pytest.mark.parametrize("classes", [2, 5, 1000])
@pytest.mark.parametrize("spread", [0.01, 1, 30])
def test_no_corner_of_the_simplex_leads_nearer(classes, spread):
    values = np.random.default_rng(0).normal(1e3, spread, (200, classes))
    h = project(values)
    assert h.min() >= 0
    np.testing.assert_allclose(h.sum(axis=1), 1, rtol=0, atol=1e-12)
    rest = values - h
    np.testing.assert_allclose(rest.max(axis=1), (rest * h).sum(axis=1), rtol=0, atol=1e-9)


def test_a_clear_winner_gets_exactly_one():
    p = np.random.default_rng(0).dirichlet(np.ones(4), 1000)
    clear = np.diff(np.sort(p))[:, -1] > 0.2 / 4
    h = chances(p, np.zeros(1000, int), np.zeros((1, 4)), 0.2)
    np.testing.assert_array_equal(h[clear], np.eye(4)[p.argmax(axis=1)][clear])
    assert h[~clear].max() < 1


def test_a_nan_spoils_only_its_own_row():
    h = project(np.array([[np.nan, 5.0], [0.0, 5.0]]))
    np.testing.assert_array_equal(h, [[np.nan, np.nan], [0, 1]])


@pytest.mark.parametrize("rows", [0, 1, 40_000])
def test_two_classes_give_each_groups_ramp(rows):
    rng = np.random.default_rng(0)
    p = rng.random(rows)
    codes = rng.integers(3, size=rows)
    t = rng.normal(0, 0.1, (3, 2))
    ramp = np.clip((2 * p - 1 + 0.3 / 2 - (t[:, 1] - t[:, 0])[codes]) / 0.3, 0, 1)
    h = chances(np.c_[1 - p, p], codes, t, 0.3)
    np.testing.assert_allclose(h, np.c_[1 - ramp, ramp], rtol=0, atol=1e-12)
