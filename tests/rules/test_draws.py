import numpy as np
import pandas as pd
import pytest

from rto_tf.rules.draws import draws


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
