"""`assurance` keeps ε on the population. benchmarks/assurance.py measures that on real scores."""

import re

import numpy as np
import pytest
from scipy import stats

import rto_tf
from rto_tf.policy.accumulator import FitAccumulator
from rto_tf.policy.fitter import policy_for
from rto_tf.policy.options import Options
from tests.support.problems import biased_rows, error_rate_gap, group_rates
from tests.support.rows import rows_of

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

SCORES, SEXES, LABELS = biased_rows(60_000)
GROUPS = 2 * (SEXES == "Male") + (np.arange(60_000) % 10 == 0)
LABELS_OF = {
    "statistical_parity": [None],
    "true_positive_rate_parity": [1],
    "false_positive_rate_parity": [0],
    "equalized_odds": [0, 1],
}


def room_in_standard_errors(h, groups, epsilon, ratio=1):
    """Returns the least by which a pair of groups is inside the limit."""
    rates = group_rates(h, groups)
    variances = rates * (1 - rates) / np.unique(groups, return_counts=True)[1]
    errors = np.sqrt(ratio**2 * variances[:, None] + variances)
    room = (epsilon - (ratio * rates[:, None] - rates)) / errors
    return room[~np.eye(len(rates), dtype=bool)].min()


def test_two_groups_end_just_z_standard_errors_inside():
    h = rto_tf.fit(SCORES, SEXES, epsilon=0.05, assurance=0.95).predict(SCORES, SEXES)
    assert room_in_standard_errors(h, SEXES, 0.05) == pytest.approx(1.96, abs=0.01)


VARIANTS = [
    {},
    {"rho": "labels"},
    {"rho": "optimal"},
    {"rho": 0.4},
    {"level_up": True},
    {"gamma": 0},
    {"min_ratio": 0.8, "epsilon": 0.03},
    {"min_ratio": 0.8, "favourable": "low", "epsilon": 0.03},
]


@pytest.mark.parametrize(
    ("criterion", "options"),
    [(c, options) for c in LABELS_OF for options in VARIANTS[: 2 if "odds" in c else None]],
    ids=str,
)
def test_every_pair_is_far_enough_inside_and_not_much_further(criterion, options):
    options = {"epsilon": 0.08, **options}
    policy = rto_tf.fit(
        SCORES, GROUPS, labels=LABELS, criterion=criterion, assurance=0.95, **options
    )
    h = policy.predict(SCORES, GROUPS)
    good = h if policy.favourable == "high" else 1 - h
    z = stats.norm.isf(0.05 / 12 / len(LABELS_OF[criterion]))
    counted = [(label == LABELS) | (label is None) for label in LABELS_OF[criterion]]
    room = min(
        room_in_standard_errors(good[rows], GROUPS[rows], policy.epsilon, policy.min_ratio)
        for rows in counted
    )
    assert z - 0.1 < room < 1.6 * z
    if policy.rho == "preserve":
        assert h.mean() == pytest.approx(np.mean(SCORES > 0.5), abs=1e-6 if policy.gamma else 1e-3)


@pytest.mark.simulation
@pytest.mark.parametrize("options", [{}, {"criterion": "true_positive_rate_parity"}], ids=str)
def test_the_promise_is_kept_where_a_plain_fit_misses_half_the_time(options):
    kept = {None: 0, 0.9: 0}
    for seed in range(150):
        rows = np.random.default_rng(seed).integers(60_000, size=4000)
        for assurance in kept:
            policy = rto_tf.fit(
                SCORES[rows],
                SEXES[rows],
                labels=LABELS[rows],
                epsilon=0.08,
                assurance=assurance,
                **options,
            )
            labels = LABELS if options else 0 * LABELS + 1
            kept[assurance] += (
                error_rate_gap(policy.predict(SCORES, SEXES), SEXES, labels, 1) <= 0.08
            )
    assert 55 < kept[None] < 95
    assert kept[0.9] >= 135


def test_regression_means_get_their_standard_errors():
    values = 100 * SCORES
    policy = rto_tf.fit(values, SEXES, score_type="regression", epsilon=2, assurance=0.95)
    error = np.hypot(*(stats.sem(values[sex == SEXES]) for sex in ("Female", "Male")))
    assert policy.fitted_on.gap == pytest.approx(2 - 1.96 * error, abs=0.002)


def test_a_sketch_and_strata_get_the_margins_of_their_rows():
    groups = {"sex": SEXES, "site": GROUPS % 2}
    sketch = rto_tf.Sketch()
    sketch.update(SCORES, groups)
    options = {"epsilon": 0.05, "assurance": 0.95, "within": ["site"]}
    for policy in (rto_tf.fit(SCORES, groups, **options), rto_tf.fit_sketch(sketch, **options)):
        h = policy.predict(SCORES, groups)
        for site in (GROUPS % 2 == 0, GROUPS % 2 == 1):
            room = room_in_standard_errors(h[site], SEXES[site], 0.05)
            assert room == pytest.approx(stats.norm.isf(0.05 / 4), abs=0.03)


def test_a_model_just_within_its_limit_is_moved_and_one_far_within_is_not():
    gap = np.ptp(group_rates(SCORES > 0.5, SEXES))
    for room, is_moved in ((0.002, True), (0.02, False)):
        policy = rto_tf.fit(SCORES, SEXES, epsilon=gap + room, assurance=0.95)
        assert (policy.thresholds["Female"] != policy.thresholds["Male"]) == is_moved


def test_too_few_rows_are_an_error_with_the_rows_needed_and_the_least_epsilon():
    groups = np.where(np.arange(60_000) < 200, "Other", SEXES)
    with pytest.raises(ValueError, match=r"'Other' has 200 and needs about 5\d\d\.") as refusal:
        rto_tf.fit(SCORES, groups, epsilon=0.05, assurance=0.95)
    least = float(re.search(r"works here is epsilon=(.*)\.$", str(refusal.value))[1])
    assert least == pytest.approx(stats.norm.isf(0.05 / 6) * np.sqrt(0.25 / 200), abs=0.003)
    assert rto_tf.fit(SCORES, groups, epsilon=least, assurance=0.95).fitted_on.gap < 0.01
    with pytest.raises(ValueError, match="no number of rows"):
        rto_tf.fit(SCORES, SEXES, assurance=0.95)


@pytest.mark.parametrize(
    "options",
    [
        {"assurance": 95},
        {"assurance": 0.05},
        {"assurance": 0.9, "criterion": "distribution_parity", "score_type": "regression"},
    ],
)
def test_what_cannot_be_promised_is_refused(options):
    with pytest.raises(ValueError, match="`assurance` is"):
        rto_tf.fit(SCORES, SEXES, epsilon=0.1, **options)


@pytest.mark.parametrize("criterion", ["statistical_parity", "true_positive_rate_parity"])
@pytest.mark.parametrize("copies", [3, 40], ids=["rows", "buckets"])
def test_with_keys_a_persons_rows_promise_what_one_of_them_does(criterion, copies):
    random = np.random.default_rng(0)
    groups = random.integers(2, size=4000)
    scores = random.beta(2 + 2 * groups, 3)
    columns = scores, groups, random.random(4000) < scores, np.arange(4000)

    def rates(scores, groups, labels, keys):
        given = {"epsilon": 0.08, "assurance": 0.95, "criterion": criterion}
        policy = rto_tf.fit(scores, groups, labels=labels, keys=keys, **given)
        return [group.rate for group in rto_tf.audit(policy, *columns[:3]).groups.values()]

    repeated = (np.tile(column, copies) for column in columns)
    assert rates(*repeated) == pytest.approx(rates(*columns[:3], None), abs=2e-3)


def test_a_ratio_that_cannot_be_promised_is_an_error_with_the_highest_that_can():
    rows = SCORES[:300], SEXES[:300]
    with pytest.raises(ValueError, match="min_ratio") as refusal:
        rto_tf.fit(*rows, min_ratio=0.9, assurance=0.95)
    assert "epsilon" not in refusal.value.arguments
    highest = refusal.value.fields["highest_ratio"]
    assert rto_tf.fit(*rows, min_ratio=highest, assurance=0.95).min_ratio < 0.9
    with pytest.raises(ValueError, match="min_ratio"):
        rto_tf.fit(*rows, min_ratio=highest + 0.001, assurance=0.95)


# The base model approves 88% above this.
LENIENT = float(np.quantile(SCORES, 0.12))


def with_few_declined(seed, rows=20_000):
    """Returns a sample in which one in ten of the declined is kept, and its weights."""
    random = np.random.default_rng(seed)
    drawn = random.integers(60_000, size=rows)
    drawn = drawn[(SCORES[drawn] > LENIENT) | (random.random(rows) < 0.1)]
    return SCORES[drawn], SEXES[drawn], np.where(SCORES[drawn] > LENIENT, 1.0, 10.0)


def promised(surface, scores, sexes, weights):
    options = {"cutoff": LENIENT, "epsilon": 0.08, "assurance": 0.95}
    if surface == "rows":
        return rto_tf.fit(scores, sexes, sample_weight=weights, **options)
    sketch = rto_tf.Sketch()
    sketch.update(scores, sexes, sample_weight=weights)
    return rto_tf.fit_sketch(sketch, **options)


@pytest.mark.parametrize("surface", ["rows", "sketch"])
def test_under_weights_the_margin_is_that_of_a_bootstrap(surface):
    scores, sexes, weights = with_few_declined(0, 30_000)
    policy = promised(surface, scores, sexes, weights)
    h = policy.predict(scores, sexes)
    random = np.random.default_rng(1)
    is_male = sexes == "Male"
    gaps = [
        np.ptp(group_rates(h, is_male, weights * random.poisson(size=len(h)))) for _ in range(200)
    ]
    assert 1.8 < (policy.epsilon - policy.fitted_on.gap) / np.std(gaps) < 2.8


@pytest.mark.simulation
@pytest.mark.parametrize("surface", ["rows", "sketch"])
def test_the_promise_is_kept_under_sampling_weights(surface):
    kept = 0
    for seed in range(500):
        h = promised(surface, *with_few_declined(seed)).predict(SCORES, SEXES)
        kept += np.ptp(group_rates(h, SEXES == "Male")) <= 0.08
    assert kept >= 470


def promised_by_keys(batches, scores, sexes, weights):
    """Fits on a row for each unit of a person's weight, in batches that share no person."""
    options = Options(cutoff=LENIENT, epsilon=0.08, assurance=0.95)
    accumulator = FitAccumulator(options)
    for people in np.array_split(np.arange(len(scores)), batches):
        keys = people.repeat(weights[people].astype(int))

        accumulator.add(rows_of(options, scores[keys], sexes[keys], keys=keys))
    return policy_for(accumulator.result(), options)


def test_heavy_people_get_the_margin_of_heavy_rows_and_in_batches_a_little_more():
    rows = with_few_declined(0)
    expected = promised("rows", *rows).fitted_on.gap
    assert promised_by_keys(1, *rows).fitted_on.gap == pytest.approx(expected, abs=1e-6)
    assert expected - 0.01 < promised_by_keys(3, *rows).fitted_on.gap <= expected + 1e-6


@pytest.mark.simulation
@pytest.mark.parametrize("batches", [1, 2])
def test_the_promise_is_kept_where_the_declined_have_many_rows(batches):
    kept = 0
    for seed in range(500):
        h = promised_by_keys(batches, *with_few_declined(seed)).predict(SCORES, SEXES)
        kept += np.ptp(group_rates(h, SEXES == "Male")) <= 0.08
    print(f"kept {kept} of 500")
    assert kept >= 470
