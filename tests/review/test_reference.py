"""A reference group, alone and where it meets the other settings."""

import numpy as np
import pytest

import rto_tf

# Of 1,000 each, a has 700 yeses, b 500 and c 400.
YES = [1, 0] * 3
GROUP = list("aabbcc")
COUNTS = [700, 300, 500, 500, 400, 600]


def measured(**settings):
    return rto_tf.measure(YES, settings.pop("groups", GROUP), **{"counts": COUNTS, **settings})


def test_gaps_ratios_and_verdicts_are_against_the_reference():
    every = measured()
    measurement = measured(reference="b")
    assert (every.reference, measurement.reference) == ("a", "b")
    assert (every.gap, every.ratio, measurement.gap, measurement.ratio) == pytest.approx(
        (0.3, 4 / 7, 0.2, 0.8)
    )
    assert (measurement.groups["a"].ratio, measurement.groups["a"].shortfall) == pytest.approx(
        (1.4, -100)
    )
    assert [each.check(max_gap=0.29).status for each in (every, measurement)] == [
        "undecided",
        "met",
    ]
    limit = measurement.check(min_ratio=0.8).limits["min_ratio"]
    assert 0.65 < limit.lower < 0.8 < limit.upper < 1
    assert "against b" in limit.reason
    assert measurement.to_dict()["reference"] == {"group": "b"}


def test_a_reference_between_the_others_is_breached_by_a_group_above_it():
    assert measured(reference="b").check(max_gap=0.09).status == "breached"


@pytest.mark.parametrize("reference", [None, *"abc"])
def test_flags_mirror_yeses(reference):
    high = measured(reference=reference)
    low = rto_tf.measure([0, 1] * 3, GROUP, counts=COUNTS, reference=reference, favourable="low")
    for name in ("max_gap", "min_ratio"):
        ours, theirs = (each.check(**{name: 0.7}).limits[name] for each in (low, high))
        assert (ours.lower, ours.upper) == pytest.approx((theirs.lower, theirs.upper))
    for name in ("ratio", "z", "p_value", "shortfall"):
        ours, theirs = ([getattr(g, name) for g in each.groups.values()] for each in (low, high))
        assert ours == pytest.approx(theirs)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"reference": "B"}, "'B', which is no group of these rows. They have 'a', 'b', 'c'"),
        ({"reference": "b", "missing_values": ["b"]}, "missing_values"),
        ({"reference": "b", "groups": {"g": GROUP}, "regroup": {"g": {"b": "c"}}}, "regroup"),
        ({"reference": "b", "counts": [9, 9, 0, 0, 9, 9]}, "no group of these rows"),
        ({"reference": "b", "counts": [99, 99, 1, 1, 99, 99], "min_share": 0.02}, "larger group"),
        ({"reference": {"race": "b"}, "groups": {"g": GROUP}}, "names the attribute 'race'"),
    ],
)
def test_a_reference_that_cannot_be_compared_is_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        measured(**settings)


def test_a_small_reference_meets_no_limit():
    measurement = measured(reference="b", counts=[700, 300, 2, 2, 300, 700])
    assert measurement.check(max_gap=0.25).status == "undecided"


def test_a_stratum_without_the_reference_is_not_compared():
    groups = {"job": list("xxxxyyyy"), "race": list("aabbbbcc")}
    counts = [500, 500, 500, 500, 900, 100, 100, 900]
    measurement = rto_tf.measure([1, 0] * 4, groups, counts=counts, within=["job"], reference="a")
    assert (measurement.gap, measurement.compared_share) == (0, 0.5)
    assert measurement.groups["y", "c"].z is None
    assert measurement.check(max_gap=0.2).status == "undecided"


def test_in_a_cross_a_reference_applies_where_all_its_attributes_are_named():
    groups = {"sex": list("FFFFMMMM"), "race": list("aabbaabb")}
    counts = [2, 8, 4, 6, 6, 4, 8, 2]
    one = rto_tf.measure([1, 0] * 4, groups, counts=counts, reference="a")
    assert (one.reference, one.by["race"].reference, one.by["sex"].reference) == (
        ("M", "b"),
        "a",
        "M",
    )
    both = rto_tf.measure([1, 0] * 4, groups, counts=counts, reference={"sex": "M", "race": "a"})
    assert (both.reference, both.gap) == (("M", "a"), pytest.approx(0.4))


def test_an_audit_takes_a_reference_for_its_groups_and_for_other_attributes():
    rng = np.random.default_rng(0)
    race = rng.choice(list("abc"), 3000)
    age = rng.choice(["old", "young"], 3000)
    scores = rng.beta(2 + (race == "a") - 0.5 * (race == "c"), 2)
    policy = rto_tf.fit(scores, {"race": race}, epsilon=0.1)
    reference = {"race": "b", "age": "old"}
    audit = rto_tf.audit(policy, scores, {"race": race}, by={"age": age}, reference=reference)
    a, b, c = (figures.rate_before for figures in audit.groups.values())
    assert audit.gap_before == pytest.approx(max(a - b, b - c))
    assert (audit.after.reference, audit.after.by["age"].reference) == ("b", "old")
    assert audit.to_frame().loc["c", "difference_before"] == pytest.approx(c - b)


def test_a_measurement_checks_the_gap_in_error_rates():
    # Both groups get a yes half the time, but a's false positive rate is 0.2 and b's is 0.4.
    columns = [1, 0, 1, 0] * 2, list("aaaabbbb"), [1, 1, 0, 0] * 2
    measurement = rto_tf.measure(*columns, counts=1000 * np.array([8, 2, 2, 8, 6, 4, 4, 6]))
    assert measurement.check(max_gap=0.1).status == "met"
    verdict = measurement.check(max_gap=0.1, criterion="false_positive_rate_parity")
    assert (verdict.status, verdict.limits["max_gap"].estimate) == ("breached", pytest.approx(0.2))
    unlabelled = measured().check(max_gap=0.9, criterion="equalized_odds").limits["max_gap"]
    assert (unlabelled.status, unlabelled.rows_needed) == ("undecided", None)
    assert "no labels" in unlabelled.reason


def test_the_clearest_pair_passes_over_an_extreme_of_a_few_rows():
    measurement = rto_tf.measure([1, 0] * 4, [*GROUP, "d", "d"], counts=[*COUNTS, 15, 3])
    assert measurement.reference == "d"
    assert "Clearest difference: c has a lower rate than a" in str(measurement)


def test_the_printed_tables_fit_a_terminal():
    names = np.repeat([f"{k} " + "a long name " * k for k in range(12)], 4)
    measurement = rto_tf.measure(
        [1, 0] * 24, names, [1, 1, 0, 0] * 12, counts=[10**7, 3, 7, 10**6] * 12
    )
    assert max(map(len, str(measurement).splitlines())) <= 100
    assert names[20].strip() in str(measurement)


def test_a_stratum_that_lacks_the_reference_meets_no_limit():
    groups = {"race": list("WWBBBBAA"), "job": list("xxxxyyyy")}
    counts = [15_000] * 4 + [100, 900, 900, 100]
    measurement = rto_tf.measure([1, 0] * 4, groups, counts=counts, within=["job"], reference="W")
    assert measurement.compared_share > 0.95
    assert measurement.check(min_ratio=0.8).status == "undecided"
    assert measurement.check(min_ratio=0.8, min_compared_share=0.9).status == "met"


def test_the_verdict_gives_the_ratio_to_a_group_that_is_better_off_than_the_reference():
    counts = np.array([42, 58, 50, 50, 70, 30]) * 1000
    measurement = rto_tf.measure([1, 0] * 3, list("BBWWAA"), counts=counts, reference="W")
    assert "best-off one, the lowest ratio is 0.6." in measurement.check(min_ratio=0.8).scope


def test_an_unknown_label_beside_several_yeses_is_no_label():
    labels = ["theft", "fraud", "none", "Unknown"] * 100
    measurement = rto_tf.measure(
        [1, 1, 0, 0] * 100, ["a"] * 200 + ["b"] * 200, labels, positive_label=["theft", "fraud"]
    )
    assert measurement.unlabelled_share == 0.25


def test_a_p_value_too_small_for_a_float_is_not_printed_as_zero():
    counts = [48_000, 32_000, 12_000, 28_000]
    measurement = rto_tf.measure([1, 0, 1, 0], ["a", "a", "b", "b"], counts=counts, reference="a")
    assert "< 0.001" in str(measurement)
