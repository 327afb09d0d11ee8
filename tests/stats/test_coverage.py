"""In simulations whose true rates are known, the true gap is under `gap_bound`."""

import itertools

import numpy as np
import pytest

import rto_tf
from tests.support.limits import judged

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

LABELS_OF = {
    "true_positive_rate_parity": [1],
    "false_positive_rate_parity": [0],
    "equalized_odds": [0, 1],
    "distribution_parity": [],
}


def true_gap(policy, values, chances, positives):
    """Scores take known values with known chances, so each true rate is a finite sum."""
    h = np.array([policy.predict(values, np.full(len(values), k)) for k in range(len(chances))])
    if policy.criterion == "distribution_parity":
        steps = np.unique(h)
        below = [
            np.append(0, p.cumsum())[figures.searchsorted(steps, "right")]
            for figures, p in zip(h, chances, strict=True)
        ]
        return max(abs(a - b).max() for a, b in itertools.combinations(below, 2))
    weights = (chances * (positives if y else 1 - positives) for y in LABELS_OF[policy.criterion])
    return max(np.ptp((h * w).sum(axis=1) / w.sum(axis=1)) for w in weights)


def simulate(seed, criterion):
    """Returns whether each bound held, and whether the held-out check refused a correct fit."""
    random = np.random.default_rng(seed)
    is_curve = criterion == "distribution_parity"
    count = int(random.integers(2, 5))
    values = np.linspace(0.01, 0.99, 3000 if is_curve else 40)
    chances = values ** random.uniform(0, 2, (count, 1)) * random.exponential(
        size=(count, len(values))
    )
    chances /= chances.sum(axis=1, keepdims=True)
    positives = values ** random.uniform(0.7, 2, (count, 1))

    def draw():
        sizes = random.integers(60, 1500, count)
        picks = np.concatenate(
            [random.choice(len(values), n, p=p) for n, p in zip(sizes, chances, strict=True)]
        )
        groups = np.arange(count).repeat(sizes)
        return values[picks], groups, random.random(len(picks)) < positives[groups, picks]

    fit = draw()
    held = draw()
    options = {"criterion": criterion, "score_type": "regression" if is_curve else "probability"}
    policy = rto_tf.fit(*fit[:2], labels=fit[2], epsilon=random.choice([0, 0.02, 0.1]), **options)
    gap = true_gap(policy, values, chances, positives)
    return judged(policy, fit, held, gap)


@pytest.mark.slow
@pytest.mark.simulation
@pytest.mark.parametrize("criterion", LABELS_OF)
def test_in_a_thousand_simulations_bounds_hold_and_correct_fits_pass(criterion):
    on_fit, on_held, refused = np.mean([simulate(seed, criterion) for seed in range(1000)], axis=0)
    assert min(on_fit, on_held) >= 0.95
    assert refused <= 0.05


@pytest.mark.parametrize("criterion", LABELS_OF)
def test_in_five_simulations_bounds_hold_and_correct_fits_pass(criterion):
    assert [simulate(seed, criterion) for seed in range(5)] == [(True, True, False)] * 5
