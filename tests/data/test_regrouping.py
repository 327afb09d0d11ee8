import pickle

import numpy as np
import pandas as pd
import pytest

import rto_tf
from rto_tf import RTOWarning

pytestmark = pytest.mark.filterwarnings("error::rto_tf.RTOWarning")

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {"age": RANDOM.integers(18, 70, 9000), "race": RANDOM.choice(["White", "Asian", "Other"], 9000)}
)
SCORES = RANDOM.beta(ROWS.age / 10, 4)
REGROUP = {"age": [25, 45], "race": {"Asian": "Other"}}
BANDS = ["under 25", "25 to under 45", "45 and over"]
BY_HAND = pd.DataFrame(
    {
        "age": pd.cut(ROWS.age, [0, 25, 45, 99], right=False, labels=BANDS),
        "race": ROWS.race.replace("Asian", "Other"),
    }
)
POLICY = rto_tf.fit(SCORES, ROWS, regroup=REGROUP)


def test_raw_values_get_the_rule_of_groups_made_by_hand():
    by_hand = rto_tf.fit(SCORES, BY_HAND)
    assert POLICY.thresholds == by_hand.thresholds
    assert POLICY.feature_dtypes == ("int64", "string")
    np.testing.assert_array_equal(POLICY.predict(SCORES, ROWS), by_hand.predict(SCORES, BY_HAND))
    assert (
        rto_tf.audit(POLICY, SCORES, ROWS).groups == rto_tf.audit(by_hand, SCORES, BY_HAND).groups
    )
    twice = np.tile(SCORES, 2), pd.concat([ROWS, ROWS]), None
    assert rto_tf.frontier(SCORES, ROWS, None, regroup=REGROUP, test=twice).points[0].gap < 1e-9


def test_it_is_stored_and_printed_with_the_bands_in_order():
    assert rto_tf.Policy.from_json(POLICY.to_json()) == pickle.loads(pickle.dumps(POLICY)) == POLICY
    assert POLICY.regroup == {"age": (25, 45), "race": {"Asian": "Other"}}
    table = str(rto_tf.audit(POLICY, SCORES, ROWS)).partition("\n  group")[2]
    for text in (str(POLICY), table):
        assert sorted(BANDS, key=text.index) == BANDS
    assert "In race, Asian counts as Other." in str(POLICY)


@pytest.mark.parametrize(
    "spell",
    [list, np.float32, np.float64, pd.Series, lambda values: pd.Series(values, dtype="Float64")],
)
def test_an_edge_belongs_to_the_band_above_in_any_type_and_no_value_is_no_group(spell):
    names = ["under 0.7", "0.7 to under 2", "2 and over"]
    policy = rto_tf.Policy(
        thresholds=dict(zip(names, [1, 2, 3], strict=True)),
        regroup={"x": [0.7, 2]},
        score_type="regression",
    )
    values = spell([-np.inf, 0.69999, 0.7, 1.99999, 2, 1e30, np.nan])
    with pytest.warns(RTOWarning, match="missing or unknown"):
        assert (-policy.predict([0] * 7, values)).tolist() == [1, 1, 2, 2, 3, 3, 0]


@pytest.mark.parametrize("early", [None, REGROUP, {"age": [25, 45]}])
def test_a_sketch_is_regrouped_when_it_is_made_or_when_it_is_used(early):
    sketch = rto_tf.Sketch(regroup=early)
    for rows in np.array_split(np.arange(9000), 3):
        part = rto_tf.Sketch(regroup=early)
        part.update(SCORES[rows], ROWS.iloc[rows])
        sketch = sketch.merge(pickle.loads(pickle.dumps(part)))
    policy = rto_tf.fit_sketch(sketch, **({} if early == REGROUP else {"regroup": REGROUP}))
    assert policy.regroup == POLICY.regroup
    assert dict(policy.thresholds) == pytest.approx(dict(POLICY.thresholds), abs=1e-4)
    rows = [
        [g.rows for g in audit.groups.values()]
        for audit in (rto_tf.audit_sketch(policy, sketch), rto_tf.audit(POLICY, SCORES, ROWS))
    ]
    assert rows[0] == rows[1]


def test_a_sketch_cannot_be_cut_into_other_bands_or_added_to_them():
    sketch = rto_tf.Sketch(regroup={"age": [30]})
    sketch.update(SCORES, ROWS.assign(age=ROWS.age + 0.5))
    for use in (
        lambda: rto_tf.audit_sketch(POLICY, sketch),
        lambda: rto_tf.fit_sketch(sketch, regroup=None),
    ):
        with pytest.raises(ValueError, match=r"holds 'age' in the bands \[30.0\]"):
            use()
    with pytest.raises(ValueError, match="does not add"):
        sketch.merge(rto_tf.Sketch())


def test_a_pandas_interval_is_a_group_named_by_its_text():
    bands = pd.cut(ROWS.age, [0, 25, 45, 99])
    policy = rto_tf.fit(SCORES, bands)
    assert set(policy.thresholds) == {"(0, 25]", "(25, 45]", "(45, 99]"}
    assert policy.feature_dtypes == ("string",)
    assert policy.known(list(bands)).all()


def test_a_merge_of_a_value_that_no_row_has_is_warned_of():
    sketch = rto_tf.Sketch()
    sketch.update(SCORES, ROWS[["race"]])
    typo = {"race": {"asian": "Other"}}
    for fit in (
        lambda: rto_tf.fit(SCORES, ROWS.race, regroup=typo),
        lambda: rto_tf.fit_sketch(sketch, regroup=typo),
    ):
        with pytest.warns(RTOWarning, match="renames 'asian' of 'race', which no row has.*'Asian'"):
            fit()


@pytest.mark.parametrize(
    ("regroup", "message"),
    [
        ([25, 45], "must map a feature's name"),
        ({"age": [45, 25]}, "in rising order"),
        ({"age": [25, 25]}, "in rising order"),
        ({"age": [0, 25, np.inf]}, "leave the ends out"),
        ({"age": []}, "in rising order"),
        ({"age": "25,45"}, "in rising order"),
        ({"age": 25}, "in rising order"),
        ({"race": [1, 2]}, "puts 'race' into bands, so it must hold numbers; got '"),
        ({"Age": [25]}, "names 'Age', but the group features are 'age', 'race'"),
        ({"race": {"Asian": None}}, "neither may be missing"),
        ({"race": {"Asian": "Other", "Other": "White"}}, "its final name"),
    ],
)
def test_bad_regrouping_is_refused(regroup, message):
    with pytest.raises(ValueError, match=message):
        rto_tf.fit(SCORES, ROWS, regroup=regroup)


def test_a_feature_with_fractions_is_pointed_to_bands():
    with pytest.raises(ValueError, match="pass their edges in `regroup`"):
        rto_tf.fit(SCORES, ROWS.age / 7)
