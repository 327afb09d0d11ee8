import numpy as np
import pandas as pd
import pytest

import rto_tf
from rto_tf.data.columns import Texts
from rto_tf.rules.draws import draws, lack_a_key
from tests.support.problems import biased_rows


@pytest.mark.parametrize(
    ("seed", "golden"),
    [
        (0, [1043050059235142, 8615831453192903, 7281586079977213]),
        (9223372036854775807, [5486120030099868, 2940615265841575, 1516658935934400]),
    ],
)
def test_keyed_draws_never_change(seed, golden):
    # From tf.strings.to_hash_bucket_strong(keys, 2**53, [seed, 0]).
    assert (draws(3, ["customer-1", "Zoë", 42], seed) * 2**53).tolist() == golden


def test_every_spelling_of_a_key_has_one_draw():
    columns = [[1], [1.0], ["1"], [b"1"], [True], np.int32([1]), np.float32([[1]]), pd.Series([1])]
    assert len({draws(1, column, 0)[0] for column in columns}) == 1


@pytest.mark.parametrize("no_key", [None, -1, "Zoë"])
def test_keys_from_a_file_draw_and_lack_as_their_text_does(no_key):
    keys = ["-1", "", "17", "Zoë", "Zoey", "customer-1"]
    ends = np.cumsum([0, *(len(key.encode()) for key in keys)])
    texts = Texts("".join(keys).encode(), ends[:-1], ends[1:])
    assert lack_a_key(texts, no_key).tolist() == [key in ("", str(no_key)) for key in keys]
    np.testing.assert_array_equal(*(draws(6, each, 3, False, no_key) for each in (texts, keys)))


def test_a_large_key_beside_a_missing_one_keeps_its_digits():
    key = 2**60 + 1
    assert draws(2, pd.Series([key, None], dtype="Int64"), 0)[0] == draws(1, [str(key)], 0)[0]


@pytest.mark.parametrize("keys", [None, [""] * 5000, [None] * 5000])
def test_rows_without_a_key_get_fresh_uniform_draws(keys):
    first = draws(5000, keys, 0)
    second = draws(5000, keys, 0)
    assert len({*first, *second}) == 10_000
    assert first.mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([0.5], "`keys` must hold"),
        ([1e17], "`keys` must hold"),
        (["a", "b"], "`keys` has length 2"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(ValueError, match=message):
        draws(1, keys, 0)


@pytest.mark.parametrize(
    ("options", "key", "is_fresh"),
    [
        ({}, -1, True),
        ({}, "-1", True),
        ({}, -1.0, True),
        ({}, 0, False),
        ({"no_key": 0}, 0, True),
        ({"no_key": 0}, -1, False),
        ({"no_key": "guest"}, b"guest", True),
        ({"no_key": None}, -1, False),
        ({"no_key": ""}, -1, False),
    ],
)
def test_rows_with_the_key_for_none_share_no_draw(options, key, is_fresh):
    policy = rto_tf.Policy.from_json(rto_tf.Policy(thresholds={"a": 0.0}, **options).to_json())
    rows = np.full(200, 0.5), ["a"] * 200, [key] * 200
    assert len(set(policy.decide(*rows))) == (2 if is_fresh else 1)
    assert np.isnan(policy.explain(*rows).draw).all() == is_fresh


def test_each_row_with_the_key_for_none_is_a_person():
    scores, groups, _ = biased_rows(4000)
    keys = np.where(np.arange(4000) % 2, np.arange(4000), -1)
    options = {"epsilon": 0.1, "assurance": 0.95}
    expected = rto_tf.fit(scores, groups, keys=np.arange(4000), **options).thresholds
    assert rto_tf.fit(scores, groups, keys=keys, **options).thresholds == pytest.approx(expected)


@pytest.mark.parametrize("no_key", [None, 0, -1, 2**70, "none"])
@pytest.mark.parametrize(
    "keys", [np.array([0, -1, 7]), np.array([0, 7], np.uint8), ["0", "", None, "none", -1, b"7"]]
)
def test_the_rows_that_lack_a_key_are_those_with_no_draw(keys, no_key):
    u = draws(len(keys), keys, 0, fresh=False, no_key=no_key)
    assert lack_a_key(keys, no_key).tolist() == np.isnan(u).tolist()
