"""A rate is less certain where the heavy rows or people have the rarer answer."""

import itertools

import numpy as np
import pytest

import rto_tf
from rto_tf.data.groups import Groups
from rto_tf.data.people import Headcount, People
from rto_tf.data.rows import Rows
from rto_tf.stats.sums import YES_OR_NO, GroupMeans, Predictions, Sums

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")


def sample_of(answers, **columns):
    """Returns the sample of one group."""
    group = Groups(np.zeros(len(answers), np.int64), ["a"], (), ())
    return Rows.read(np.array(answers, float), group, YES_OR_NO, **columns).sample()


def sums_of(sample):
    return Sums.of(Predictions.of_base(sample, YES_OR_NO))


def sketch_of(scores, groups, **columns):
    sketch = rto_tf.Sketch()
    sketch.update(scores, groups, **columns)
    return sketch


def means_of_sketch(answers, rate="rate", **columns):
    sketch = sketch_of(0.1 + 0.8 * np.array(answers), ["a"] * len(answers), **columns)
    sample = sketch.as_sample(YES_OR_NO)
    return GroupMeans.of(Predictions.of_base(sample, YES_OR_NO), rate)


def test_one_heavy_yes_by_hand_on_every_route():
    # One yes of weight 4 and 16 noes: r = 0.2, and the variance is (16 · 0.64 + 16 · 0.04) / 400.
    expected = pytest.approx([0.2 * 0.8 / 0.0272])
    weighted = {"answers": [1] + [0] * 16, "sample_weight": [4] + [1] * 16}
    assert sums_of(sample_of(**weighted)).means["rate"].safe_sizes == expected
    assert means_of_sketch(**weighted).safe_sizes == expected

    answers = [1] * 4 + [0] * 16
    keyed = sample_of(answers, keys=[0] * 4 + list(range(1, 17)))
    assert sums_of(keyed).means["rate"].safe_sizes == expected
    people = keyed.count_people()
    assert sums_of(keyed.with_people(people)).means["rate"].safe_sizes == expected


def test_a_sketch_allows_for_heavy_rows_that_share_a_label():
    # The positives are 10 rows of weight 10. By their share of the weight they would count as 53.
    labels = np.arange(910) < 10
    columns = {"labels": labels, "sample_weight": np.where(labels, 10, 1)}
    means = means_of_sketch(np.arange(910) % 2, "true_positive_rate", **columns)
    assert means.sizes == pytest.approx([10])


def test_heavy_people_have_the_bound_of_heavy_rows():
    is_man = np.arange(7010) % 2
    yeses = np.r_[is_man[:10], np.arange(7000) % 100 < 2]
    repeats = np.where(np.arange(7010) < 10, 300, 1)
    keys = np.arange(7010).repeat(repeats)
    by_key = rto_tf.measure(yeses[keys], is_man[keys], keys=keys)
    by_weight = rto_tf.measure(yeses, is_man, sample_weight=repeats)
    assert by_key.gap_bound == pytest.approx(by_weight.gap_bound)


@pytest.mark.parametrize("seed", range(5))
def test_no_part_of_a_group_has_more_of_the_squares_than_is_allowed_for(seed):
    weights = np.random.default_rng(seed).lognormal(sigma=0.1 + seed / 2, size=10)
    parts = np.array(list(itertools.product((0, 1), repeat=10)))
    total = weights.sum()
    squares = weights @ weights
    headcount = Headcount(np.array([10]), weights.max(keepdims=True))
    most = headcount.most_of_squares(parts @ weights / total, total, total**2 / squares)
    assert (parts @ weights**2 / squares <= most + 1e-12).all()


def test_even_people_and_even_weights_cost_nothing():
    answers = np.arange(15_000) % 1500 < 30
    keys = np.arange(15_000) % 1500
    people = People()
    for batch in (keys < 700, keys >= 700):
        people += sample_of(answers[batch], keys=keys[batch]).count_people()
    means = sums_of(sample_of(answers).with_people(people)).means["rate"]
    assert means.safe_sizes == pytest.approx([1500])
    for weights in (None, np.full(15_000, 0.3)):
        assert means_of_sketch(answers, sample_weight=weights).safe_sizes == pytest.approx([15_000])


def test_mild_weights_widen_the_interval_of_a_sketch_by_little():
    random = np.random.default_rng(0)
    means = means_of_sketch(random.random(4000) < 0.3, sample_weight=random.uniform(0.8, 1.2, 4000))
    assert 1 < np.sqrt(means.sizes / means.safe_sizes) < 1.06


def heavy_yeses(seed):
    """Returns answers, groups and weights. The true rates are 0.2 and 0.1.

    In the first group, one in 41 has a yes, and weighs 10.
    """
    random = np.random.default_rng(seed)
    is_first = np.arange(6000) < 2000
    yeses = random.random(6000) < np.where(is_first, 1 / 41, 0.1)
    return yeses, np.where(is_first, "a", "b"), np.where(yeses & is_first, 10, 1)


def verdict_by_keys(yeses, groups, weights):
    keys = np.arange(len(yeses)).repeat(weights)
    return rto_tf.measure(yeses[keys], groups[keys], keys=keys).check(max_gap=0.1)


def verdict_by_sketch(yeses, groups, weights):
    sketch = sketch_of(0.1 + 0.8 * yeses, groups, sample_weight=weights)
    policy = rto_tf.Policy.from_cutoffs({"a": 0.5, "b": 0.5}, gamma=0)
    return rto_tf.audit_sketch(policy, sketch, held_out=True).check(max_gap=0.1)


@pytest.mark.simulation
@pytest.mark.parametrize("verdict", [verdict_by_keys, verdict_by_sketch])
def test_at_the_limit_a_false_met_has_a_chance_of_at_most_5_percent(verdict):
    met = sum(verdict(*heavy_yeses(seed)).limits["max_gap"].status == "met" for seed in range(500))
    print(f"met {met} of 500")
    assert met <= 25
