import enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rto_tf
from rto_tf.data.groups import read_groups


def spelled(groups):
    encoded = read_groups(groups)
    return [encoded.levels[code] for code in encoded.codes]


@pytest.mark.parametrize(
    "column",
    [
        [1, 0, 1],
        (1.0, "0", b"1"),
        [True, False, np.True_],
        [[1], [0], [1]],
        np.array([1, 0, 1], np.uint8),
        np.array([[1.0], [-0.0], [1.0]], np.float32),
        np.array([True, False, True]),
        np.array(["1", "0", "1"]),
        np.array([b"1", b"0", b"1"]),
        pd.Series([1, 0, 1], index=[7, 3, 5]),
        pd.Series(["1", "0", "1"], dtype="string"),
        pd.Categorical([1, 0, 1], categories=[5, 1, 0]),
        pd.Series([1, 0, 1], dtype="category"),
        pa.chunked_array([["1"], ["0", "1"]]),
        pa.array([1, 0, 1]).dictionary_encode(),
    ],
)
def test_every_spelling_of_a_value_is_one_group(column):
    assert spelled(column) == ["1", "0", "1"]


@pytest.mark.parametrize(
    "column",
    [
        [None, 7],
        [float("nan"), 7],
        ["", "7"],
        [b"", b"7"],
        [pd.NA, 7],
        np.array([np.nan, 7]),
        np.ma.masked_array([3, 7], [True, False]),
        pd.Series([None, 7], dtype="Int64"),
        pd.Categorical([None, "7"]),
        pa.array([None, 7]),
    ],
)
def test_every_spelling_of_nothing_is_missing(column):
    assert spelled(column) == [None, "7"]


def test_other_text_is_kept_as_it_is():
    texts = ["01", "1.0", " a", "A", "NA", "nan", "None", "é", "a\0"]
    assert spelled(texts) == texts


def test_a_text_enum_is_its_value():
    sex = enum.Enum("Sex", {"F": "female"}, type=str)
    assert spelled([sex.F]) == ["female"]


@pytest.mark.parametrize(
    "values",
    [
        np.int8([-128, 127, 0]),
        np.int64([-(2**63), 2**63 - 1]),
        np.uint64([2**64 - 1, 2**64 - 2]),
        np.arange(0, 9000, 3).repeat(4),
    ],
)
def test_integers_keep_every_digit(values):
    assert spelled(values) == spelled(values.tolist()) == [str(value) for value in values]


def test_crosses_that_join_to_the_same_text_are_two_groups():
    assert spelled({"x": ["a,b", "a", "a"], "y": ["c", "b,c", None]}) == [
        ("a,b", "c"),
        ("a", "b,c"),
        None,
    ]


def test_a_cross_of_large_columns_matches_zipping_them():
    columns = {
        name: np.random.default_rng(seed).integers(0, 3000, 2000) for seed, name in enumerate("xyz")
    }
    assert spelled(columns) == list(zip(*(map(str, c) for c in columns.values()), strict=True))


def test_a_cross_is_matched_by_name():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.integers(0, 2, 900), "y": random.integers(0, 2, 900)})
    scores = random.random(900)
    policy = rto_tf.fit(scores, table)
    assert policy.group_features == ("x", "y")
    assert policy.feature_dtypes == ("int64", "int64")
    swapped = {"other": scores, "y": table.y.astype(str), "x": table.x * 1.0}
    np.testing.assert_array_equal(policy.predict(scores, swapped), policy.predict(scores, table))
    with pytest.raises(ValueError, match="no column 'y'"):
        policy.predict(scores, table[["x"]])
