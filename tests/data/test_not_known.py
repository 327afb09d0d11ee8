"""The usual words for "not known", the codes of a mortgage file, and the checks on all the rows."""

import functools
import warnings

import numpy as np
import pytest

import rto_tf
from rto_tf.base.messages import InputError
from rto_tf.data.groups import read_groups
from rto_tf.data.inputs import read_labels
from rto_tf.data.missing_checks import check_missing_values
from rto_tf.data.not_known import usual_meaning
from rto_tf.data.rows import Rows
from rto_tf.policy.accumulator import FitAccumulator
from rto_tf.policy.options import Options

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

MISSING = [
    *("Unknown", " ?", "UNKNOWN", "Race Not Available", "Decline to state", "Declined to say"),
    *("Prefer not to say", "I don’t wish to answer", "I do not wish to self-identify"),
    *("not_reported", "Unknown/Not reported", "Race/ethnicity unknown", "Patient refused"),
    *("Veteran status not disclosed", "I'd rather not say", "Unknown or not reported"),
    "Information not provided by applicant in mail, Internet, or telephone application",
]
EITHER = [
    *("NA", "N/A", "None", "null", "Not applicable", "Unknown Creek", "Other/Unknown"),
    *("Asian, not specified", "Not stated or other", "Disability not specified", "-"),
]
GROUPS = [
    *("Not Hispanic or Latino", "Namibia", "No religion", "Non-binary", "Other", "Native", "A"),
    *("Not a veteran", "Prefer to self-describe", "Mississauga", "No", "Asian/Pacific Islander"),
    *("Not married", "Nonesuch", "I", "Applicant", "Joint", "3", "-1", "<25", "男"),
]


@pytest.mark.parametrize(
    ("meaning", "texts"), [("missing", MISSING), ("either", EITHER), ("group", GROUPS)]
)
def test_the_usual_meaning_of_a_value(meaning, texts):
    assert [text for text in texts if usual_meaning(text) != meaning] == []


def samples_of(groups, **settings):
    """Returns the options, and the sample of some rows and that of a stored sketch of them."""
    options = Options(**settings)
    encoded = read_groups(groups, (), options.regrouping)
    scores = np.linspace(0, 1, len(encoded.codes))
    halves = []
    for part in (slice(2), slice(2, None)):
        sketch = rto_tf.Sketch(regroup=options.regroup, missing_values=options.missing_values)
        if isinstance(groups, dict):
            sketch.update(scores[part], {name: column[part] for name, column in groups.items()})
        else:
            sketch.update(scores[part], groups[part])
        halves.append(rto_tf.Sketch.from_bytes(sketch.to_bytes()))
    sketched = halves[0].merge(halves[1]).as_sample(options.outcome, (), options.regrouping)
    return options, [Rows.read(scores, encoded, options.outcome).sample(), sketched]


def warnings_of(sample, options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_missing_values(sample, options.regrouping)
    return [each.message for each in caught]


@pytest.mark.parametrize("named", [False, True])
def test_a_value_that_may_be_either_is_an_error_whose_two_remedies_work(named):
    column = ["ZA", "NA", "Unknown", "BW"]
    groups = {"country": column} if named else column
    options, samples = samples_of(groups)
    for sample in samples:
        with pytest.raises(InputError) as caught:
            check_missing_values(sample, options.regrouping)
        assert caught.value.fields["values"] == ["NA"]
    for remedy, expected in [("as_missing", ("BW", "ZA")), ("as_groups", ("BW", "NA", "ZA"))]:
        setting = caught.value.fields[remedy]
        assert f"missing_values={setting.value}" in str(caught.value)
        options, samples = samples_of(groups, missing_values=setting.value)
        for sample in samples:
            assert (sample.groups, warnings_of(sample, options)) == (expected, [])


def test_a_name_that_the_user_gave_is_not_in_doubt():
    options, samples = samples_of({"g": ["NA", "a", "b"]}, regroup={"g": {"NA": "Other/Unknown"}})
    for sample in samples:
        assert (len(sample.groups), warnings_of(sample, options)) == (3, [])


def test_prediction_takes_a_value_in_doubt_as_an_unseen_group():
    policy = rto_tf.Policy(thresholds={"a": 0.1, "b": 0.2})
    assert policy.known(["NA", "Unknown Creek", "a"]).tolist() == [False, False, True]


CODES = {"sex": [1, 2, 3, 1, 2], "race": [3, 5, 5, 5, 3]}


def test_a_code_belongs_to_its_column():
    options, samples = samples_of(CODES, missing_values={"sex": 3})
    for sample in samples:
        assert sample.groups == (("1", "3"), ("1", "5"), ("2", "3"), ("2", "5"))
        assert (sample.taken_as_missing, sample.missing_rows) == ({("sex", "3")}, 1)
        assert warnings_of(sample, options) == []


def test_a_policy_keeps_a_code_that_is_a_group_in_another_column():
    thresholds = {("1", "3"): 0.1, ("2", "3"): 0.2}
    lists = {"sex": ("3",)}
    policy = rto_tf.Policy(thresholds=thresholds, group_features=list(CODES), missing_values=lists)
    assert rto_tf.Policy.from_json(policy.to_json()).missing_values == lists
    assert policy.read_groups(CODES).taken_as_missing == {("sex", "3")}


def test_a_bare_code_in_several_columns_is_an_error_unless_it_is_below_1():
    options, samples = samples_of(CODES, missing_values=[3])
    for sample in samples:
        with pytest.raises(InputError) as caught:
            check_missing_values(sample, options.regrouping)
        assert caught.value.fields["features"] == ["sex", "race"]
    options, samples = samples_of({"a": [1, -1, 2], "b": [-1, 1, 2]}, missing_values=[-1])
    assert [warnings_of(sample, options) for sample in samples] == [[], []]


@pytest.mark.parametrize(
    ("given", "unused"),
    [(["unknown", "?", "sex=3"], ["sex=3"]), ({"race": [1, "5.0"], "sex": 3}, ["1"])],
)
def test_a_listed_value_that_no_batch_has_gets_a_warning(given, unused):
    options, samples = samples_of(CODES, missing_values=given)
    for sample in samples:
        assert [each.fields["unused"] for each in warnings_of(sample, options)] == [unused]


def test_a_list_for_a_feature_that_is_not_there_is_refused():
    with pytest.raises(InputError) as caught:
        rto_tf.fit(np.linspace(0, 1, 5), CODES, missing_values={"gender": 3})
    assert caught.value.fields["absent"] == ["gender"]


def test_a_code_in_a_band_gets_a_warning_whose_remedy_works():
    ages = {"age": [30, "NA", 8888, 99, 70]}
    options, samples = samples_of(ages, regroup={"age": [25, 62]})
    for sample in samples:
        (warning,) = warnings_of(sample, options)
        assert warning.fields["codes"] == ["8888"]
    remedy = warning.fields["as_missing"].value
    options, samples = samples_of(ages, regroup={"age": [25, 62]}, missing_values=remedy)
    for sample in samples:
        assert sample.taken_as_missing == {("age", "8888"), ("age", "NA")}
        assert (sample.rows.tolist(), warnings_of(sample, options)) == ([1, 2], [])


def test_the_codes_of_each_banded_feature_are_part_of_the_id():
    def id_with(**lists):
        return rto_tf.Policy(
            thresholds={("under 5", "under 5"): 0.1},
            group_features=["a", "b"],
            regroup={"a": [5], "b": [5]},
            missing_values=lists,
        ).id

    assert len({id_with(), id_with(a=1), id_with(b=1), id_with(a=1, b=1), id_with(a=1, b=2)}) == 5


def test_a_category_that_no_row_has_is_not_listed():
    regrouping = Options(missing_values=3).regrouping
    assert not read_groups(np.array([1, 2, 4]), (), regrouping).taken_as_missing


def test_race_not_available_is_not_the_reference():
    races = np.repeat(["White", "Black", "Race Not Available"], 100)
    decisions = np.tile(np.arange(100), 3) < np.repeat([60, 57, 90], 100)
    assert rto_tf.measure(decisions, races).ratio == pytest.approx(0.95)


@pytest.mark.parametrize("yes", ["Hired", ["Hired"]])
@pytest.mark.parametrize("word", ["Not recorded", "unknown", "N/A", " NULL"])
def test_a_word_for_not_recorded_is_an_empty_decision_or_label(word, yes):
    with pytest.raises(InputError) as caught:
        rto_tf.measure(["Hired", word] * 2, list("aabb"), positive_decision=yes)
    assert "offenders" in caught.value.fields
    labels = read_labels(["Hired", word, "Rejected"], 3, Options().outcome, yes, may_lack=True)
    np.testing.assert_array_equal(labels, [1, np.nan, 0])


@pytest.mark.parametrize(
    ("yes", "no"), [("Approved", "Declined"), ("Called", "None"), ("Reported", "Not reported")]
)
def test_an_ordinary_no_stays_a_no(yes, no):
    assert rto_tf.measure([yes, no] * 2, list("aabb"), positive_decision=yes).rate == 0.5


def test_the_checks_see_the_values_of_every_batch():
    options = Options(missing_values={"sex": [3, 4]})
    accumulator = FitAccumulator(options)
    for sex, race in [(1, "NA"), (3, "a"), (2, "Unknown"), (4, "b")]:
        groups = read_groups({"sex": [1, sex], "race": ["a", race]}, (), options.regrouping)
        accumulator.add(Rows.read([0.2, 0.7], groups, options.outcome))
    sample = accumulator.result()
    assert sample.taken_as_missing == {("sex", "3"), ("sex", "4"), ("race", "Unknown")}
    assert sample.in_doubt == {("race", "NA")}


def frontier(scores, groups, **options):
    rto_tf.frontier(scores, groups, None, **options)


def adapt(scores, groups, **options):
    rto_tf.RTOLayer(**options).adapt(scores, groups)


@pytest.mark.parametrize(
    "verb",
    [rto_tf.fit, rto_tf.measure, frontier, pytest.param(adapt, marks=pytest.mark.slow)],
)
def test_a_fit_and_a_measurement_make_the_checks(verb):
    with pytest.raises(InputError) as caught:
        verb([0, 1, 1, 0], ["NA", "NA", "ZA", "ZA"])
    assert caught.value.fields["values"] == ["NA"]
    with pytest.raises(InputError) as caught:
        verb([0, 1, 1, 0, 1], CODES, missing_values=[3])
    assert caught.value.fields["features"] == ["sex", "race"]


def test_a_code_that_first_comes_after_the_fit_is_named_too():
    scores = np.linspace(0, 1, 600)
    policy = rto_tf.fit(scores, {"age": np.resize([20, 30, 60], 600)}, regroup={"age": [25, 45]})
    ages = {"age": np.resize([20, 30, 60, 8888], 600)}
    for call in (policy.decide, functools.partial(rto_tf.audit, policy)):
        with pytest.warns(rto_tf.RTOWarning) as caught:
            call(scores, ages)
        assert ["8888"] in [each.message.fields.get("codes") for each in caught]


def test_a_list_that_leaves_a_usual_word_as_a_group_gets_a_warning():
    races = np.resize(["White", "Black", "NA", "Decline to state"], 800)
    with pytest.warns(rto_tf.RTOWarning) as caught:
        rto_tf.fit(np.linspace(0, 1, 800), {"race": races}, missing_values=["NA"])
    assert ["Decline to state"] in [each.message.fields.get("unlisted") for each in caught]


def test_a_cutoff_for_a_band_that_does_not_exist_is_refused():
    with pytest.raises(InputError) as caught:
        rto_tf.Policy.from_cutoffs({"under 25": 0.4, "25 to 45": 0.5}, regroup={"age": [25, 45]})
    assert caught.value.fields["name"] == "25 to 45"
    assert "25 to under 45" in caught.value.fields["bands"]
