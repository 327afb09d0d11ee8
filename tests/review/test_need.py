"""How many rows would settle a limit that is undecided."""

import numpy as np
import pytest

import rto_tf


def on(total, shares=(0.48, 0.48, 0.04), **settings):
    """Measures so many rows, in which three groups always have the same rates and shares."""
    counts = np.round(total * np.array([*shares, 0.01]) / 1.01)
    return rto_tf.measure(
        [0.5, 0.47, 0.45, 0.5], [*"abc", None], counts=counts, score_type="chance", **settings
    )


@pytest.mark.parametrize("settings", [{}, {"reference": "b"}, {"favourable": "low"}])
@pytest.mark.parametrize(
    ("name", "limit", "outcome"),
    [("max_gap", 0.08, "met"), ("max_gap", 0.02, "breached"), ("min_ratio", 0.8, "met")],
)
def test_that_total_settles_it_and_a_little_less_does_not(name, limit, outcome, settings):
    def limit_on(total):
        return on(total, **settings).check(**{name: limit}).limits[name]

    limit_checked = limit_on(1010)
    is_worded = f"about {limit_checked.rows_needed:,} rows in all" in limit_checked.reason
    assert is_worded == (limit_checked.rows_needed <= 10 * 1010)
    enough, fewer = (limit_on(limit_checked.rows_needed * share) for share in (1.003, 0.99))
    assert (limit_checked.status, fewer.status, enough.status) == (
        "undecided",
        "undecided",
        outcome,
    )
    assert enough.rows_needed is None


def test_it_names_the_groups_that_are_short():
    verdict = on(20_000, (0.497, 0.497, 0.006)).check(max_gap=0.1)
    limit = verdict.limits["max_gap"]
    assert limit.short_groups == ("c",)
    assert "Rows are short in 'c'" in limit.reason
    assert verdict.to_dict()["limits"]["max_gap"]["short_groups"] == [["c"]]
    counts = [9842, 9842, limit.to_settle.each]
    assert rto_tf.measure([0.5, 0.47, 0.45], list("abc"), counts=counts, score_type="chance").check(
        max_gap=0.1
    )


def test_no_total_is_given_where_rows_are_not_what_is_lacking():
    at_the_limit = on(1010).check(max_gap=0.05).limits["max_gap"]
    assert at_the_limit.rows_needed is None
    assert "over ten times" in at_the_limit.reason
    incomplete = on(1010).check(max_gap=0.08, min_compared_share=1).limits["max_gap"]
    assert (incomplete.status, incomplete.rows_needed) == ("undecided", None)


def test_a_cost_and_a_share_of_changes_say_it_too():
    rng = np.random.default_rng(0)
    sex = np.array(["F", "M"] * 100)
    scores = rng.beta(2 + (sex == "M"), 3)
    labels = rng.random(200) < scores
    policy = rto_tf.fit(scores, sex)
    plain = rto_tf.Policy(thresholds={"F": 0.0, "M": 0.0})

    def cost(times, limit=1.0):
        audit = rto_tf.audit(policy, *(np.tile(c, times) for c in (scores, sex, labels)))
        return audit.check(max_accuracy_drop=limit).limits["max_accuracy_drop"]

    def changes(times, limit=1.0):
        compared = rto_tf.compare(plain, policy, np.tile(scores, times), np.tile(sex, times))
        return compared.check(max_changed_share=limit).limits["max_changed_share"]

    for limit_on in (cost, changes):
        limit = max(limit_on(1).estimate, 0) + 0.01
        times = -(-limit_on(1, limit).rows_needed // 200)
        assert [limit_on(t, limit).status for t in (times - 2, times)] == ["undecided", "met"]
