"""Small groups borrow from everybody, and a fit gives away no member of a tiny group."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import rto_tf
from rto_tf.fitting import fit_sample
from rto_tf.policy.options import Options
from tests.support.data import score_file
from tests.support.problems import (
    biased_rows,
    error_rate_gap,
    random_labels,
    random_rows,
    seed_ranges,
)
from tests.support.rows import rows_of, sample_to_fit

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

TPR = "true_positive_rate_parity"
LABELS_OF = {TPR: [1], "false_positive_rate_parity": [0], "equalized_odds": [0, 1]}
SCORES, SEXES, LABELS = biased_rows(3000)
GROUPS = np.where(np.arange(3000) < 30, "Other", SEXES)


def kept_share(group):
    """Returns B by numerical integration."""
    yeses = [SCORES[(LABELS == 1) & (name == GROUPS)] > 0.5 for name in (group, "Female", "Male")]
    pooled = np.concatenate(yeses).mean()
    rates = np.array([each.mean() for each in yeses])
    noise = pooled * (1 - pooled) / np.array([len(each) for each in yeses])

    def likelihood(tau):
        means = np.linspace(-1, 2, 3001)[:, None]
        return stats.norm.pdf(rates, means, np.sqrt(tau**2 + noise)).prod(axis=1).sum()

    mean = integrate.quad(lambda tau: likelihood(tau) * tau**2 / (tau**2 + noise[0]), 0, 0.3)
    return mean[0] / integrate.quad(likelihood, 0, 0.3)[0]


def test_a_small_groups_rate_is_met_on_its_own_rows_and_those_that_it_gains():
    policy = rto_tf.fit(SCORES, GROUPS, labels=LABELS, criterion=TPR)
    positives = SCORES[LABELS == 1]
    groups = GROUPS[LABELS == 1]
    as_other = policy.predict(positives, np.full(len(positives), "Other"))
    share = kept_share("Other")
    mixed = share * as_other[groups == "Other"].mean() + (1 - share) * as_other.mean()
    common = policy.predict(positives, groups)[groups == "Male"].mean()
    assert 0.3 < share < 0.9
    assert mixed == pytest.approx(common, abs=1e-4)
    assert policy.fitted_on.borrowed == ("Other",)
    assert rto_tf.Policy.from_json(policy.to_json()).fitted_on == policy.fitted_on


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (3000, {"criterion": TPR, "small_groups": "exact"}),
        (3000, {"criterion": TPR, "assurance": 0.6, "epsilon": 0.5}),
        (3000, {}),
        (200, {"criterion": TPR}),
    ],
    ids=["asked not to", "a promise", "statistical parity", "no large group"],
)
def test_where_nobody_borrows_the_limit_holds_on_the_fit_rows(rows, options):
    policy = rto_tf.fit(SCORES[:rows], GROUPS[:rows], labels=LABELS[:rows], **options)
    assert policy.fitted_on.borrowed == ()
    assert policy.fitted_on.gap <= policy.epsilon + 1e-6


@pytest.mark.parametrize("criterion", LABELS_OF)
@pytest.mark.parametrize("seeds", seed_ranges(6, 90))
def test_the_other_groups_meet_the_limit_and_the_overall_rate_is_kept(criterion, seeds):
    for seed in seeds:
        scores, groups, weights = random_rows(seed, rows=1200)
        weights = np.ones(1200) if weights is None else weights
        labels = random_labels(seed, scores)
        epsilon = [0, 0.03, 0.2][seed // 2 % 3]
        given = {"labels": labels, "sample_weight": weights, "epsilon": epsilon}
        policy = rto_tf.fit(scores, groups, criterion=criterion, **given)
        record = policy.fitted_on
        h = policy.predict(scores, groups)

        def gap_among(rows, h=h, groups=groups, labels=labels, weights=weights):
            columns = h[rows], groups[rows], labels[rows]
            present = set(LABELS_OF[criterion]) & set(labels[rows & (weights > 0)])
            return max((error_rate_gap(*columns, y, weights[rows]) for y in present), default=0)

        is_shown = np.bincount(groups, weights > 0)[groups] >= 5
        assert gap_among(~np.isin(groups.astype(str), record.borrowed)) <= epsilon + 1e-6, seed
        assert record.gap == pytest.approx(gap_among(is_shown), abs=1e-8), seed
        assert abs(np.average(h - (scores > 0.5), weights=weights * is_shown)) < 1e-6, seed


@pytest.mark.parametrize("criterion", [TPR, "equalized_odds"])
def test_a_sketch_batches_and_another_order_borrow_alike(criterion):
    expected = rto_tf.fit(SCORES, GROUPS, labels=LABELS, criterion=criterion)
    options = Options(criterion=criterion)
    parts = np.array_split(np.argsort(-SCORES), 3)
    batches = [rows_of(options, SCORES[part], GROUPS[part], LABELS[part]) for part in parts]
    sketch = rto_tf.Sketch()
    sketch.update(SCORES, GROUPS, LABELS)
    for policy, tolerance in [
        (fit_sample(sample_to_fit(batches, options), options), 1e-6),
        (rto_tf.fit_sketch(sketch, criterion=criterion), 0.02),
    ]:
        assert policy.fitted_on.borrowed == ("Other",)
        assert_allclose(*(p.predict(SCORES, GROUPS) for p in (policy, expected)), atol=tolerance)


def test_on_real_scores_borrowing_narrows_the_gap_on_the_population():
    rows = np.concatenate([part[["score", "race", "label"]] for part in score_file("adult_hgb")])
    scores = rows[:, 0].astype(float)
    races = np.unique(rows[:, 1].astype(str), return_inverse=True)[1]
    labels = rows[:, 2].astype(int)
    gaps = {"borrow": [], "exact": []}
    for drawn in np.random.default_rng(0).integers(len(rows), size=(40, 3000)):
        for way, each in gaps.items():
            given = {"labels": labels[drawn], "criterion": TPR, "small_groups": way}
            h = rto_tf.fit(scores[drawn], races[drawn], **given).predict(scores, races)
            each.append(error_rate_gap(h, races, labels, 1))
    assert np.mean(gaps["borrow"]) < min(0.22, 0.7 * np.mean(gaps["exact"]))


OPTIONS = [
    {},
    {"epsilon": 0.9},
    {"gamma": 0, "epsilon": 0.02},
    {"rho": "labels"},
    {"level_up": True, "min_ratio": 0.8},
    {"cutoff": [0.3, 0.6]},
    {"criterion": TPR},
    {"criterion": "equalized_odds"},
    {"criterion": TPR, "within": ["site"]},
    {"score_type": "regression", "output_range": (0.1, 0.9)},
    {"score_type": "regression", "criterion": "distribution_parity", "epsilon": 0.05},
    {"score_type": "multiclass", "epsilon": 0.02},
]


def all_that_a_fit_gives_out(surface, tiny_scores, tiny_labels, options):
    """Returns the file, the printout and the warnings of a fit with a tiny group."""
    scores = np.append(SCORES, tiny_scores)
    labels = np.append(LABELS, tiny_labels)
    sexes = np.append(SEXES, np.full(len(tiny_scores), "X"))
    groups = {"sex": sexes, "site": np.where(sexes == "X", 0, np.arange(len(scores)) % 2)}
    keys = np.minimum(np.arange(len(scores)), len(SCORES)) if surface == "keys" else None
    if options.get("score_type") == "multiclass":
        scores = special.softmax(np.outer(scores - 0.5, [-6, 0, 6]) + np.array([0, 0.5, 0]), axis=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if surface != "sketch":
            policy = rto_tf.fit(scores, groups, labels=labels, keys=keys, **options)
        else:
            sketch = rto_tf.Sketch(options.get("score_type", "probability"), (0, 1))
            sketch.update(scores, groups, labels)
            policy = rto_tf.fit_sketch(sketch, **options)
    assert ("X", "0") in policy.fitted_on.borrowed
    return policy.to_json(), str(policy), [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("surface", "options"),
    [*(("rows", each) for each in OPTIONS), *(("sketch", each) for each in OPTIONS[:-1])],
    ids=str,
)
def test_nothing_depends_on_the_score_or_the_label_of_a_tiny_groups_member(surface, options):
    others = [0.3, 0.6, 0.7] if "criterion" in options else []
    first, second = (
        all_that_a_fit_gives_out(
            surface, [score, *others], [label, *np.zeros(len(others))], options
        )
        for score, label in [(0.001, 0), (0.9999, 1)]
    )
    assert first == second


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_nothing_depends_on_the_scores_or_the_labels_of_one_person_with_many_rows(options):
    first, second = (
        all_that_a_fit_gives_out("keys", np.linspace(low, low + 0.4, 10), labels, options)
        for low, labels in [(0.001, np.zeros(10)), (0.59, np.arange(10) > 2)]
    )
    assert first == second


@pytest.mark.parametrize(("people", "borrowed", "size"), [(4, ("X",), 4), (5, (), 200)])
def test_a_group_is_tiny_by_its_people_and_the_fit_rows_are_still_known(people, borrowed, size):
    scores = np.append(SCORES, np.linspace(0.1, 0.9, 200))
    groups = np.append(SEXES, np.full(200, "X"))
    keys = np.append(np.arange(3000), 3000 + np.arange(200) % people)
    policy = rto_tf.fit(scores, groups, keys=keys)
    record = policy.fitted_on
    assert (record.borrowed, record.rows["X"]) == (borrowed, size)
    assert record.matches(rows_of(policy.options, scores, groups).sample())
    assert not record.matches(rows_of(policy.options, scores**2, groups).sample())


def test_keys_that_all_differ_make_no_group_tiny_however_uneven_its_weights():
    weights = np.where(np.arange(3000) == 0, 1000.0, 1.0)
    keyed = rto_tf.fit(SCORES, GROUPS, sample_weight=weights, keys=np.arange(3000))
    assert keyed.to_json() == rto_tf.fit(SCORES, GROUPS, sample_weight=weights).to_json()


@pytest.mark.parametrize(
    ("rows", "options", "exposed"),
    [(3000, {}, []), (100, {}, ["X"]), (3000, {"small_groups": "exact"}, ["X"])],
    ids=["it borrows", "no large group", "asked not to"],
)
def test_the_warning_names_a_tiny_group_that_is_fitted_on_its_own_rows(rows, options, exposed):
    with pytest.warns(rto_tf.RTOWarning) as caught:
        rto_tf.fit([*SCORES[:rows], 0.9], [*SEXES[:rows], "X"], **options)
    fields = [each.message.fields for each in caught]
    assert [each["exposed"] for each in fields if "exposed" in each] == [exposed]


def test_a_tiny_group_gets_the_rule_under_which_everybody_would_have_the_common_rate():
    policy = rto_tf.fit([*SCORES, 0.9], [*SEXES, "X"])
    as_tiny = policy.predict(SCORES, np.full(3000, "X"))
    assert as_tiny.mean() == pytest.approx(np.mean(SCORES > 0.5), abs=1e-4)
    with pytest.raises(ValueError, match="held_out"):
        rto_tf.audit(policy, np.round([*SCORES, 0.9], 6), [*SEXES, "X"], held_out=True)
