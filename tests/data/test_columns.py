import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rto_tf
from rto_tf.data.columns import as_column, factorize, is_table, named_columns

COLUMNS = {"sex": ["F", "M", "M", "F"] * 200, "band": [1, 1, 2, 2] * 200}
SCORES = np.random.default_rng(0).random(800)


@pytest.mark.parametrize("library", ["pandas", "polars", "Arrow table", "Arrow batch"])
def test_a_table_of_any_library_gives_the_policy_of_a_dict(library):
    if library.startswith("Arrow"):
        table = (pa.Table if "table" in library else pa.RecordBatch).from_pydict(COLUMNS)
        if not hasattr(table, "column_names"):
            pytest.skip("this pyarrow's batches do not name their columns")
    else:
        table = pytest.importorskip(library).DataFrame(COLUMNS)
    assert is_table(table)
    assert not is_table(table["sex"])
    assert rto_tf.fit(SCORES, table) == rto_tf.fit(SCORES, COLUMNS)


@pytest.mark.parametrize("values", [[2**60 + 1, None, 3], ["a", None, "a"], [True, None, False]])
def test_a_polars_column_with_a_gap_keeps_its_values(values):
    series = pytest.importorskip("polars").Series(values)
    column = factorize("groups", series)
    assert [column.levels[code] for code in column.codes] == as_column("keys", series) == values


def test_a_repeated_name_matters_only_among_the_columns_in_use():
    frame = pd.DataFrame([["F", 1, 2]], columns=["sex", "x", "x"])
    assert named_columns(frame, ("sex",))[1][0].tolist() == ["F"]
    with pytest.raises(ValueError, match="distinct names"):
        named_columns(frame, ())


@pytest.mark.parametrize("value", [{"a": 1}, [1, 2]])
def test_a_nested_column_is_refused(value):
    for column in (pa.array([value] * 800), pytest.importorskip("polars").Series([value] * 800)):
        with pytest.raises(ValueError, match="`groups` must be one value per row"):
            rto_tf.fit(SCORES, column)
