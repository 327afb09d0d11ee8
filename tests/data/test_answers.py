"""Tables of counts, and several values that mean yes."""

import numpy as np
import pandas as pd
import pytest

import rto_tf


def flat(fields):
    if isinstance(fields, dict):
        # A line whose count is 0 is still read, so its value may be listed as missing.
        fields = [value for name, value in fields.items() if name != "taken_as_missing"]
    return (
        [x for each in fields for x in flat(each)] if isinstance(fields, list | tuple) else [fields]
    )


@pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")
@pytest.mark.parametrize("seed", range(16))
def test_counts_give_what_the_repeated_rows_give(seed):
    rng, size = np.random.default_rng(seed), 150
    scores, counts = rng.random(size), rng.integers(0, 9, size)
    sex, job = rng.choice(["F", "M", "?"], size, p=[0.5, 0.47, 0.03]), rng.choice(list("xy"), size)
    labels = np.where(rng.random(size) < 0.2 * (seed % 3 == 0), np.nan, rng.random(size) < scores)
    weights = rng.choice([0, 0.5, 1, 4], size)
    chances = {"score_type": "chance"}
    settings = [chances, {"cutoff": 0.4}, {"cutoff": "median"}, {"score_type": "regression"}][
        seed % 4
    ]
    extras = {"within": ["job"], "reference": "M", "min_share": 0.15, "favourable": "low"}
    settings |= {name: value for name, value in extras.items() if rng.random() < 0.4}

    def figures(rows, counts=None):
        groups = {"sex": sex[rows], "job": job[rows]}
        weighed = weights[rows] if seed > 7 else None
        result = rto_tf.measure(
            scores[rows], groups, labels[rows], sample_weight=weighed, counts=counts, **settings
        )
        limit = result.check(max_gap=0.15).limits["max_gap"]
        return flat([result.to_dict(), limit.status, limit.lower, limit.upper])

    repeated = figures(np.repeat(np.arange(size), counts))
    expected = [pytest.approx(x, 1e-9, 1e-9) if isinstance(x, float) else x for x in repeated]
    assert figures(np.arange(size), counts) == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"counts": [1, -2, 3, 4]}, "whole numbers of people.*row 1"),
        ({"counts": [1, 2, 3.5, 4]}, "whole numbers of people.*3.5"),
        ({"counts": [1, 2, 3, np.nan]}, "whole numbers of people"),
        ({"counts": [1, 2, 3]}, "length 3"),
        ({"counts": [0] * 4}, "0 in every row"),
        ({"counts": [1] * 4, "keys": range(4)}, "Leave one of them out"),
        ({"counts": pd.Series([1, 2, 3, 4], index=[3, 2, 1, 0])}, "index"),
    ],
)
def test_bad_counts_are_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        rto_tf.measure(pd.Series([1, 0, 1, 0]), list("aabb"), **settings)


STAGES, SEX = ["Hired", "Offered", "Rejected", "Not called"] * 2, list("FFFMMMMM")


def test_beside_a_list_of_yeses_every_other_value_is_a_no():
    assert rto_tf.measure(STAGES, SEX, positive_decision=["Hired", "Offered"]).rate == 0.5
    assert rto_tf.measure(STAGES, SEX, positive_decision=["Hired"]).rate == 0.25
    result = rto_tf.measure([1, 1, 0, 0] * 2, SEX, STAGES, positive_label={"Hired", "Offered"})
    assert result.accuracy == 1


@pytest.mark.parametrize(
    ("stages", "yeses", "words"),
    [
        (STAGES, "Hired", "pass a list"),
        (STAGES, ["Hired", "Ofered"], "Check the spelling"),
        (STAGES, [], "must name values"),
        ([*STAGES[:-1], "hired"], ["Hired", "Offered"], "'hired', which would count as a no"),
    ],
)
def test_a_yes_that_may_be_misspelt_is_refused(stages, yeses, words):
    with pytest.raises(ValueError, match=words):
        rto_tf.measure(stages, SEX, positive_decision=yeses)
