import copy
import warnings

import numpy as np
import pytest

import rto_tf
from tests.support.problems import biased_rows

SCORES = [0.1, 0.6, 0.4, 0.9]
GROUPS = ["a", "a", "b", "b"]
REGRESSION = {"score_type": "regression"}


@pytest.mark.filterwarnings("ignore:Groups with under")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scores": [], "groups": []}, "`scores` is empty"),
        ({"groups": ["a", "b"]}, "`groups` has length 2, but `scores` has length 4"),
        (
            {"scores": [0.1, np.nan, 0.2, 0.3]},
            r"`scores`.*1 of 4 does not \(first: row 1, value nan",
        ),
        ({"scores": [0.1, None, 0.2, 0.3]}, "`scores`.*NaN"),
        ({"scores": np.ma.masked_equal(SCORES, 0.6)}, "`scores`.*NaN"),
        ({"scores": [0, 0, 0, np.inf], "score_type": "logit"}, "`scores`.*infinity"),
        ({"scores": [0.1, 0.2, -2.31, 3]}, r'\[0, 1\].*2 of 4.*-2.31.*score_type="logit"'),
        ({"scores": [0.1, 0.2, -2, 0], "score_type": "margin"}, r"`scores` must lie in \[-1, 1\]"),
        ({"scores": ["0.1", "a", "b", "c"]}, "`scores` must be an array of real numbers"),
        ({"scores": 0.5}, r"`scores` must have shape.*got \(\)"),
        ({"scores": np.ones((4, 2)), **REGRESSION}, r"got \(4, 2\)"),
        ({"sample_weight": [1, -1, 1, 1]}, "`sample_weight`.*value -1"),
        ({"sample_weight": [1, np.nan, 1, 1]}, "`sample_weight`.*NaN"),
        ({"sample_weight": [0, 0, 0, 0]}, "`sample_weight` is 0 in every row"),
        ({"sample_weight": [1, 1]}, "`sample_weight` has length 2"),
        ({"groups": ["a"] * 4}, "single group, 'a'"),
        ({"groups": [None] * 4}, "`groups` is missing in every row"),
        ({"groups": [0.5, 0.5, 1, 1]}, "`groups` must hold text.*0.5"),
        ({"groups": [("a", "b")] * 4}, "For a cross, pass a dict"),
        ({"groups": np.zeros((4, 2))}, r"shape \(4, 2\).*For a cross"),
        ({"groups": "aabb"}, "`groups` must be one value per row"),
        ({"groups": np.arange(4).astype("M8[ns]")}, "`groups` must hold text"),
        ({"groups": [b"\xff", b"a", b"a", b"a"]}, "not valid UTF-8"),
        ({"groups": {"x": GROUPS, "y": ["a"]}}, "differ in length"),
        ({"groups": {"x": GROUPS}, "group_features": ["y"]}, "no column 'y'; it has 'x'"),
        ({"group_features": ["x", "y"]}, "must be a dict or a DataFrame"),
        ({"group_features": ["x", "x"]}, "`group_features` must be distinct"),
        ({"gamma": -1}, "`gamma`.*0 or more; got -1"),
        ({"gamma": 1e-13}, "`gamma`=1e-13 is too small"),
        ({"epsilon": -0.1}, "`epsilon`.*got -0.1"),
        ({"epsilon": np.nan}, "`epsilon` must be a finite number"),
        ({"epsilon": "0.1"}, "`epsilon` must be a finite number"),
        ({"rho": 1.5}, "`rho` is out of reach"),
        ({"rho": "best"}, "`rho` must be a number or one of 'optimal'"),
        ({"rho": "labels"}, "needs `labels`"),
        ({"rho": "labels", "labels": [0, 1, None, 1]}, "`labels`.*first: row 2"),
        ({"rho": "labels", **REGRESSION}, "is for classification"),
        ({"rho": 5, "output_range": (0, 1), **REGRESSION}, "`rho` is out of reach"),
        (
            {"rho": "preserve", "output_range": (2, 3), **REGRESSION},
            "mean score, 0.5, lies outside",
        ),
        ({"gamma": 1, **REGRESSION}, "`gamma` does not apply"),
        ({"cutoff": 0.5, **REGRESSION}, "`cutoff` does not apply"),
        ({"cutoff": 0.5, "score_type": "margin"}, "`cutoff` does not apply"),
        ({"cutoff": 1}, "`cutoff` must lie strictly between"),
        ({"output_range": (0, 1)}, "`output_range` does not apply"),
        ({"output_range": (1, 0), **REGRESSION}, "low < high"),
        ({"scores": [0, 1, 0, -1e14], "output_range": (0, 1), **REGRESSION}, "Clip the outliers"),
        ({"score_type": "prob"}, "`score_type` must be one of"),
        ({"unknown_group": "skip"}, "`unknown_group` must be one of"),
        ({"decision_seed": -1}, "`decision_seed` must be a whole number"),
        ({"solver": "adam"}, "`solver` must be one of 'exact', 'sgd'"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        rto_tf.fit(**{"scores": SCORES, "groups": GROUPS, **arguments})


@pytest.mark.parametrize("rows", [1001, 50_000])
@pytest.mark.parametrize("spell", [np.asarray, lambda ids: [f"id{i}" for i in ids]])
def test_row_ids_are_refused_as_groups(rows, spell):
    with pytest.raises(ValueError, match="row ids"):
        rto_tf.fit(np.full(rows, 0.5), spell(np.arange(rows)))


def test_many_nans_are_missing_rows_and_not_ids():
    scores, groups, _ = biased_rows(1000)
    with pytest.warns(UserWarning, match="left out 5,000 rows"):
        policy = rto_tf.fit(
            np.append(scores, [0.5] * 5000), [*groups, *(float("nan") for _ in range(5000))]
        )
    assert policy == rto_tf.fit(scores, groups)


@pytest.mark.parametrize("rows", [500, 50_000])
def test_inputs_are_not_modified(rows):
    scores, groups, labels = biased_rows(rows)
    arguments = {
        "scores": scores,
        "groups": 1 * (groups == "Male"),
        "labels": labels,
        "sample_weight": scores + 1,
    }
    before = copy.deepcopy(arguments)
    for array in arguments.values():
        array.flags.writeable = False
    rto_tf.fit(**arguments).decide(scores, arguments["groups"], labels)
    np.testing.assert_equal(arguments, before)


def test_clean_rows_raise_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(rto_tf.fit(*biased_rows()[:2]).thresholds) == 2


@pytest.mark.parametrize(
    ("pair", "spelling"),
    [
        (("Male", "male"), "tidy"),
        (("New York", "new  york"), "tidy"),
        (("a", "a "), "exact"),
        (("1", " 1"), "exact"),
        (("é", "e\u0301"), "exact"),
    ],
)
def test_groups_that_differ_by_case_or_spaces_are_kept_with_a_warning(pair, spelling):
    with pytest.warns(UserWarning, match="differ only by case or spaces"):
        policy = rto_tf.fit(np.linspace(0, 1, 400), list(pair) * 200, group_spelling=spelling)
    assert set(policy.thresholds) == set(pair)


def test_a_small_effective_size_is_named_at_the_callers_line():
    scores, groups, _ = biased_rows()
    weights = np.ones(len(scores))
    weights[np.argmax(groups == "Male")] = 1e6
    with pytest.warns(UserWarning, match=r"'Male' \(1 rows") as caught:
        rto_tf.fit(scores, groups, sample_weight=weights)
    assert caught[0].filename == __file__


def test_a_group_of_no_weight_is_left_out_with_a_warning():
    groups = np.repeat(["a", "b", "c"], 200)
    with pytest.warns(UserWarning, match="weights are all 0: 'c'"):
        policy = rto_tf.fit(np.linspace(0, 1, 600), groups, sample_weight=groups != "c")
    assert list(policy.thresholds) == ["a", "b"]


def test_a_ramp_wider_than_the_cutoff_allows_is_warned_of():
    with pytest.warns(UserWarning, match="gamma of at most 0.02"):
        rto_tf.fit(*biased_rows()[:2], cutoff=0.005, gamma=0.05)


def test_two_columns_are_read_as_the_positive_class():
    p, groups, _ = biased_rows()
    expected = rto_tf.fit(p, groups).predict(p, groups)
    for scores, score_type in [
        (p[:, None], "probability"),
        (np.stack([1 - p, p], axis=1), "probability"),
        (np.log(np.stack([1 - p, p], axis=1)) + 7, "logit"),
    ]:
        h = rto_tf.fit(scores, groups, score_type=score_type).predict(scores, groups)
        np.testing.assert_allclose(h, expected, atol=1e-9)


def test_rounding_just_past_a_bound_is_accepted():
    policy = rto_tf.fit(*biased_rows()[:2])
    assert policy.predict(np.float32([-1e-8, 1.0000001]), ["Male"] * 2).tolist() == [0, 1]


@pytest.mark.parametrize("options", [{}, {"score_type": "regression"}, {"cutoff": [0.3, 0.6]}])
def test_missing_labels_do_not_stop_a_fit_that_needs_none(options):
    scores, groups, labels = biased_rows(4000)
    some = np.where(scores > 0.5, labels, np.nan)
    assert rto_tf.fit(scores, groups, labels=some, **options) == rto_tf.fit(
        scores, groups, **options
    )


def test_the_remedy_for_missing_labels_closes_the_true_gap_and_dropping_them_does_not():
    scores, groups, labels = biased_rows(200_000)
    declined = (scores <= 0.5) & (groups == "Female")
    known = np.random.default_rng(1).random(len(scores)) < np.where(declined, 0.2, 1)
    options = {"criterion": "true_positive_rate_parity"}
    with pytest.raises(ValueError, match=r"Do not simply drop.*rows ÷ labelled rows"):
        rto_tf.fit(scores, groups, labels=np.where(known, labels, np.nan), **options)
    options["labels"] = labels[known]
    weights = np.where(declined, 1 / known[declined].mean(), 1)[known]
    weighted, dropped = (
        rto_tf.fit(scores[known], groups[known], sample_weight=each, **options)
        for each in (weights, None)
    )
    assert rto_tf.audit(weighted, scores, groups, labels).gap < 0.015
    assert rto_tf.audit(dropped, scores, groups, labels).gap > 0.1
