import numpy as np
import pandas as pd
import pytest

import rto_tf
from tests.cli.samples import APPLY, FIT, prepare, scored

COMPOSED = "Jos\xe9"
DECOMPOSED = "Jose\u0301"


def groups():
    return set(rto_tf.Policy.load("policy.json").groups)


@pytest.mark.parametrize(("rare", "common"), [(COMPOSED, DECOMPOSED), (DECOMPOSED, COMPOSED)])
def test_the_commoner_form_of_an_accent_is_stored_and_the_other_is_warned_of(run, rare, common):
    rows = scored(groups=(common, "b"))
    rows.loc[[0, 2], "group"] = rare
    rows.to_csv("rows.csv", index=False)
    warning = f"line 2, column 'group': {rare!a} is read as the group {common!a}; 2 row(s)"
    for command in (FIT, APPLY, "audit policy.json rows.csv --score score"):
        assert warning in run(command).stderr
    assert groups() == {common, "b"}


def test_a_group_stored_as_text_keeps_its_spelling(run):
    rows = scored(groups=("1.0", "1", "2.00"))
    rows.to_parquet("rows.parquet")
    rows.to_json("rows.jsonl", orient="records", lines=True)
    for name in ("rows.parquet", "rows.jsonl"):
        assert "Warning" not in run(FIT.replace("rows.csv", name)).stderr
        assert groups() == {"1.0", "1", "2.00"}


@pytest.mark.parametrize("spelling", [" {}", "{}.0"])
def test_stored_text_that_matches_the_policy_only_loosely_is_warned_of(run, spelling):
    rows, policy = prepare(scored(groups=("1", "2")))
    rows.assign(group=rows.group.map(spelling.format)).to_parquet("rows.parquet")
    said = run("apply policy.json rows.parquet --score score -o out.parquet").stderr
    assert f"{spelling.format(1)!r} is read as the group '1'; 600 row(s)" in said
    expected = policy.predict(rows.score, rows.group)
    np.testing.assert_array_equal(pd.read_parquet("out.parquet").rto_prediction, expected)


def test_spaces_that_lay_out_a_csv_are_no_cause_for_a_warning(run):
    scored(groups=(" a", " b")).to_csv("rows.csv", index=False)
    assert "Warning" not in run(FIT).stderr


@pytest.mark.parametrize("mark", ["NA", "#N/A", "NULL", "nan"])
def test_a_mark_for_a_missing_value_is_warned_of_as_a_group(run, mark):
    scored(groups=("a", mark)).to_csv("rows.csv", index=False)
    said = run(FIT).stderr
    assert f"line 3, column 'group': {mark!r} is read as a group of its own, in 300" in said
    assert groups() == {"a", mark}


def test_a_mark_that_is_named_as_missing_is_no_group_and_no_cause_for_a_warning(run):
    scored(groups=("a", "b", "NA")).to_csv("rows.csv", index=False)
    assert "--missing-value once for each of 'NA', 'unknown', '?'" in run(FIT).stderr
    said = run(f"{FIT} --missing-value NA").stderr
    assert "group of its own" not in said
    assert "line 4, column 'group': the first row with no group" in said
    assert groups() == {"a", "b"}


def test_spellings_of_a_missing_value_do_not_count_as_lookalikes(run):
    scored(groups=("a", "b", "Unknown", "UNKNOWN")).to_csv("rows.csv", index=False)
    run(FIT)
    assert groups() == {"a", "b"}
    assert "'UNKNOWN' differs from 'Unknown'" in run(f"{FIT} --missing-value ?", code=2).stderr
    scored(groups=("a", "b", "Unknown", "Unknown.")).to_csv("rows.csv", index=False)
    assert "only by a full stop" in run(FIT, code=2).stderr


def test_a_missing_value_among_banded_numbers_is_missing_as_in_python(run):
    rows = scored(groups=(20, 40, "Unknown", "?"))
    rows.to_csv("rows.csv", index=False)
    run(f"{FIT} --bands group=30")
    policy = rto_tf.fit(rows.score, rows[["group"]], regroup={"group": [30]})
    assert rto_tf.Policy.load("policy.json") == policy
