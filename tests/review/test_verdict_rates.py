"""With the truth at the limit itself, "met" and "breached" each come in at most 5% of runs."""

import numpy as np
import pytest

import rto_tf

pytestmark = [
    pytest.mark.slow,
    pytest.mark.simulation,
    pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning"),
]
RUNS = 500


def drawn(random, chances):
    """Returns a row of yeses and noes for each run."""
    return random.random((RUNS, np.shape(chances)[-1])) < chances


def assert_seldom_decided(verdicts):
    statuses = [verdict.status for verdict in verdicts]
    met, breached = (statuses.count(status) / len(statuses) for status in ("met", "breached"))
    print(f"met {met:.3f}, breached {breached:.3f}")
    assert max(met, breached) <= 0.05


@pytest.mark.parametrize("sizes", [[2000, 2000], [500, 25, 10]], ids=["large", "small"])
@pytest.mark.parametrize("limit", [{"max_gap": 0.1}, {"min_ratio": 0.8}], ids=str)
def test_a_gap_or_a_ratio(limit, sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    runs = drawn(np.random.default_rng(0), np.array([0.5, 0.4, 0.45])[groups])
    assert_seldom_decided(rto_tf.measure(yes, groups).check(**limit) for yes in runs)


@pytest.mark.parametrize("limit", [{"max_gap": 0.1}, {"min_ratio": 0.8}], ids=str)
@pytest.mark.parametrize(
    "rates", [[0.5, 0.4] * 10, [0.5, 0.4, *[0.45] * 18]], ids=["ends", "middle"]
)
def test_twenty_groups(limit, rates):
    sizes = np.array([2000, 2000, *[20_000] * 18])
    runs = np.random.default_rng(0).binomial(sizes, rates, (RUNS, 20))
    rows = np.repeat([1, 0], 20), np.tile(np.arange(20), 2)
    tables = (rto_tf.measure(*rows, counts=np.append(yeses, sizes - yeses)) for yeses in runs)
    assert_seldom_decided(each.check(**limit) for each in tables)


def test_chances_in_place_of_decisions():
    groups = np.arange(1000) % 2
    rates = np.array([0.5, 0.4])[groups]
    # Most are near 0 or 1, as a policy's are.
    runs = np.random.default_rng(0).beta(0.1 * rates, 0.1 * (1 - rates), (8 * RUNS, 1000))
    assert_seldom_decided(
        rto_tf.measure(h, groups, score_type="chance").check(max_gap=0.1) for h in runs
    )


def test_people_with_twelve_rows_each():
    keys = np.arange(4800) % 400
    runs = drawn(np.random.default_rng(0), np.tile([0.5, 0.4], 200))[:, keys]
    assert_seldom_decided(
        rto_tf.measure(yes, keys % 2, keys=keys).check(max_gap=0.1) for yes in runs
    )
    unkeyed = [rto_tf.measure(yes, keys % 2).check(max_gap=0.1) for yes in runs[:100]]
    assert sum(map(bool, unkeyed)) > 5


def test_heavy_weights_on_the_rare_answer():
    # One no in 50 was kept, so the true rates are 0.9 and 0.8.
    groups = np.arange(6000) % 2
    rates = np.tile([0.9, 0.8], 3000)
    runs = drawn(np.random.default_rng(0), rates / (rates + (1 - rates) / 50))
    measurement = (rto_tf.measure(yes, groups, sample_weight=np.where(yes, 1, 50)) for yes in runs)
    assert_seldom_decided(each.check(max_gap=0.1) for each in measurement)


@pytest.mark.parametrize(
    ("rates", "weight"), [((0.9, 0.8), 10), ((0.7, 0.6), 2), ((0.3, 0.2), 0.3)]
)
def test_weights_that_go_by_the_answer(rates, weight):
    # Each no stands for `weight` of them.
    sampled = np.divide(rates, rates + np.subtract(1, rates) / weight)
    runs = np.random.default_rng(0).binomial(5000, sampled, (6 * RUNS, 2))
    columns = {
        "outcomes": [1, 1, 0, 0],
        "groups": [*"abab"],
        "sample_weight": [1, 1, weight, weight],
    }
    tables = (rto_tf.measure(**columns, counts=np.append(yeses, 5000 - yeses)) for yeses in runs)
    assert_seldom_decided(each.check(max_gap=0.1) for each in tables)


@pytest.mark.parametrize(("kept", "highest"), [(1, 0.7), (0.15, 0.7), (0.15, 0.99)])
def test_a_gap_in_true_positive_rates_with_labels_for_a_share_of_the_noes(kept, highest):
    random = np.random.default_rng(0)
    groups = np.arange(4000) % 2
    labels = drawn(random, np.full(4000, 0.4))
    runs = drawn(random, np.where(labels, highest - 0.1 * groups, 0.2))
    labels = np.where(runs | drawn(random, np.full(4000, kept)), labels, np.nan)
    measurement = (rto_tf.measure(yes, groups, row) for yes, row in zip(runs, labels, strict=True))
    assert_seldom_decided(
        each.check(max_gap=0.1, criterion="true_positive_rate_parity") for each in measurement
    )


def test_a_loss_of_accuracy():
    # In a, the policy turns the scores of 0.4 into a yes, which is right 40% of the time.
    random = np.random.default_rng(0)
    groups = ["a", "b"] * 500
    policy = rto_tf.Policy(thresholds={"a": -0.4, "b": 0.0})
    scores = random.choice([0.1, 0.4, 0.9], (RUNS, 1000), p=[0.4, 0.2, 0.4])
    runs = zip(scores, drawn(random, scores), strict=True)
    audit = (rto_tf.audit(policy, row, groups, labels) for row, labels in runs)
    assert_seldom_decided(each.check(max_accuracy_drop=0.5 * 0.2 * 0.2) for each in audit)
