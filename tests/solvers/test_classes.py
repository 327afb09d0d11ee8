"""The solver for classes, against a QP solver and the binary rule."""

import numpy as np
import pytest
from scipy import special

import rto_tf
from rto_tf.rules.simplex import chances
from rto_tf.solvers import classes
from rto_tf.solvers.classes import solve_classes
from tests.support import qp_classes

KINDS = ["smooth", "ties", "one_hot", "never_predicted", "tiny_groups"]


def draw(kind="smooth", rows=200, size=4, count=3, seed=0):
    """Returns the scores of a model that treats the groups differently, the groups and weights."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(count, size=rows)
    if kind == "tiny_groups":
        codes[:] = 0
    codes[:count] = np.arange(count)
    logits = 2 * rng.normal(size=(rows, size)) + rng.normal(size=(count, size))[codes]
    if kind == "ties":
        logits = np.round(logits / 3)
    if kind == "never_predicted":
        logits[:, 0] = -np.inf
    p = np.eye(size)[logits.argmax(axis=1)] if kind == "one_hot" else special.softmax(logits, 1)
    return p, codes, rng.lognormal(size=rows)


def rates(h, codes, weights=None):
    w = np.ones(len(h)) if weights is None else weights
    return np.stack([np.bincount(codes, w * c) / np.bincount(codes, w) for c in h.T], axis=1)


def gap(h, codes, weights=None):
    return np.ptp(rates(h, codes, weights), axis=0).max()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("gamma", "epsilon"), [(0.05, 0), (0.05, 0.06), (0.5, 0.02), (2e-3, 0.1)])
def test_the_chances_are_the_qps(kind, weighted, gamma, epsilon):
    p, codes, weights = draw(kind)
    weights = weights if weighted else None
    t = solve_classes(p, codes, weights, 3, gamma, epsilon)
    h = chances(p, codes, t, gamma)
    np.testing.assert_allclose(h, qp_classes.solve(p, codes, weights, gamma, epsilon), atol=1e-3)
    assert gap(h, codes, weights) <= epsilon + 1e-6
    np.testing.assert_allclose(t.sum(axis=1), 0, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_margins_narrow_each_band(kind):
    p, codes, weights = draw(kind, seed=1)
    margins = np.random.default_rng(0).choice([0, 0.02, 0.05], (3, 4))
    h = chances(p, codes, solve_classes(p, codes, weights, 3, 0.05, 0.1, margins), 0.05)
    expected = qp_classes.solve(p, codes, weights, 0.05, 0.1, margins)
    np.testing.assert_allclose(h, expected, atol=1e-3)
    r = rates(h, codes, weights)
    assert ((r + margins).max(axis=0) - (r - margins).min(axis=0)).max() <= 0.1 + 1e-6


def test_a_small_gamma_is_as_good_as_the_linear_program():
    p, codes, _ = draw()
    h = chances(p, codes, solve_classes(p, codes, None, 3, 1e-4, 0.02), 1e-4)
    best = qp_classes.solve(p, codes, gamma=0, epsilon=0.02)
    assert (p * (best - h)).sum(axis=1).mean() == pytest.approx(0, abs=1e-4 / 8)  # γ/2C


@pytest.mark.filterwarnings("ignore::rto_tf.base.messages.RTOWarning")
@pytest.mark.parametrize("kind", ["smooth", "ties", "one_hot"])
@pytest.mark.parametrize(("gamma", "epsilon"), [(0.05, 0), (0.3, 0.04)])
def test_two_classes_give_the_binary_rule(kind, gamma, epsilon):
    p, codes, weights = draw(kind, rows=3000, size=2)
    policy = rto_tf.fit(
        p[:, 1], codes, sample_weight=weights, gamma=gamma, epsilon=epsilon, rho="optimal"
    )
    t = solve_classes(p, codes, weights, 3, gamma, epsilon)
    h = chances(p, codes, t, gamma)
    np.testing.assert_allclose(h[:, 1], policy.predict(p[:, 1], codes), atol=1e-5)
    if kind == "smooth":  # With few distinct scores, many thresholds give the same chances.
        np.testing.assert_allclose(t[:, 1] - t[:, 0], list(policy.thresholds.values()), atol=1e-6)


def test_a_model_within_epsilon_is_left_alone_from_any_start():
    p, codes, _ = draw()
    before = gap(chances(p, codes, np.zeros((3, 4)), 0.05), codes)
    start = solve_classes(p, codes, None, 3, 0.05, before - 1e-4)
    assert start.any()
    assert not solve_classes(p, codes, None, 3, 0.05, before).any()
    assert not solve_classes(p, codes, None, 3, 0.05, before, start=start).any()


@pytest.mark.parametrize("kind", KINDS)
def test_order_and_repeated_rows_change_no_threshold(kind):
    p, codes, _ = draw(kind)
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 4, len(p))
    rows = rng.permutation(np.arange(len(p)).repeat(weights))
    t = solve_classes(p, codes, weights.astype(float), 3, 0.05, 0.02)
    renamed = solve_classes(p[rows], 2 - codes[rows], None, 3, 0.05, 0.02)
    np.testing.assert_allclose(renamed[::-1], t, atol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_warm_start_gives_the_same_chances(kind):
    p, codes, weights = draw(kind)
    start = solve_classes(p, codes, weights, 3, 0.05, 0.0)
    cold, warm = (solve_classes(p, codes, weights, 3, 0.05, 0.05, start=s) for s in (None, start))
    np.testing.assert_allclose(*(chances(p, codes, t, 0.05) for t in (cold, warm)), atol=1e-4)


def test_rows_and_groups_without_weight_count_for_nothing():
    p, codes, weights = draw()
    weights[(codes == 1) | (np.arange(len(p)) % 5 == 0)] = 0
    kept = weights > 0
    t = solve_classes(p, codes, weights, 4, 0.05, 0.0)
    alone = solve_classes(p[kept], codes[kept] // 2, weights[kept], 2, 0.05, 0.0)
    np.testing.assert_allclose(t[[0, 2]], alone, atol=1e-6)
    assert not t[[1, 3]].any()


@pytest.mark.parametrize(("rows", "size", "count"), [(40_000, 3, 2), (600, 100, 2), (2000, 3, 200)])
def test_many_rows_classes_or_groups_reach_parity(rows, size, count):
    p, codes, _ = draw(rows=rows, size=size, count=count)
    t = solve_classes(p, codes, None, count, 0.05, 0.0)
    assert gap(chances(p, codes, t, 0.05), codes) <= 1e-6


def test_a_fit_that_does_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(classes, "MOST_PASSES", 1)
    p, codes, _ = draw("one_hot")
    with pytest.raises(ValueError, match=r"did not converge with gamma=0\.05"):
        solve_classes(p, codes, None, 3, 0.05, 0.0)
