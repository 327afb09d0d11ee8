"""The type of a key that the model does not parse, from whatever shows it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from tfx.types import standard_artifacts

from tests.serving import records
from tests.tfx_components.bench import make_rows, serialize, serve

pytestmark = pytest.mark.filterwarnings(
    "error::rto_tf.RTOWarning", "ignore:The .* left out", "ignore:`groups` is missing"
)


def assert_decides_as_python_does(result, rows, key="account"):
    outputs = serve(result, rows)
    expected = result.fitted.decide(outputs["outputs"], rows["sex"], rows[key])
    np.testing.assert_array_equal(outputs["rto_decision"], expected)
    assert result.blessed
    assert "assumed" not in result.reason


@pytest.mark.parametrize("shown_by", ["feature_dtypes", "schema", "examples"])
def test_an_integer_key_is_served_as_one(bench, shown_by):
    given = {
        "feature_dtypes": {"account": "int64"},
        "schema": bench.schema(x="FLOAT", sex="BYTES", account="INT"),
        "examples": bench.examples,
    }
    result = bench.optimize(bench.plain, key_feature="account", **{shown_by: given[shown_by]})
    assert_decides_as_python_does(result, bench.rows["test"])


def test_warm_up_records_show_it_too_and_are_kept_as_they_are(bench):
    base = Path(bench.plain.model.uri, "Format-Serving")
    log = records.predict_log(examples=serialize(make_rows(3, seed=9)))
    records.write(base, log)
    try:
        result = bench.optimize(bench.plain, key_feature="account")
    finally:
        shutil.rmtree(base / "assets.extra")
    assert_decides_as_python_does(result, bench.rows["test"])
    assert records.read(Path(result.model.uri, "Format-Serving")) == [log]


def test_with_nothing_to_show_it_the_reason_says_that_text_was_assumed(bench):
    result = bench.optimize(bench.plain, key_feature="account")
    assert "Text was assumed for `key_feature` 'account'" in result.reason


def test_a_key_that_the_schema_lacks_is_pointed_out(bench):
    schema = bench.schema(sex="BYTES", account="INT")
    with pytest.warns(UserWarning, match="in `schema` hold 'account', 'sex', but not 'acount'"):
        result = bench.optimize(bench.plain, key_feature="acount", schema=schema)
    assert "Text was assumed" in result.reason


@pytest.mark.parametrize("wrong", ["feature_dtypes", "schema"])
def test_a_type_that_the_examples_contradict_fails(bench, wrong):
    given = {
        "feature_dtypes": {"account": "string"},
        "schema": bench.schema(sex="BYTES", account="BYTES"),
    }
    options = {"key_feature": "account", "examples": bench.examples, wrong: given[wrong]}
    result = bench.outputs()
    with pytest.raises(ValueError, match=f"is string in `{wrong}`, but int64 in `examples`"):
        bench.optimize(bench.plain, into=result, **options)
    assert result.files() == []


def test_a_schema_with_no_file_is_named(bench):
    with pytest.raises(ValueError, match="`schema` must be a folder with one file"):
        bench.optimize(bench.plain, schema=bench.artifact(standard_artifacts.Schema))
