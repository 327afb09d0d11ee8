import json

import numpy as np
import pandas as pd
import pytest

import rto_tf
from tests.cli.samples import APPLY, FIT, prepare, scored

AUDIT = "audit policy.json rows.csv --score score"
# For each of two groups, the ways in which a file spells it.
SPELLINGS = {
    "spaces": (" Female", " Male", "Female", "Male  "),
    "accents": ("Jos\xe9", "b", "Jose\u0301", "b"),
    "numbers": ("1.0", "2", "1", "2.00"),
    "booleans": ("true", "False", "TRUE", "0"),
}


def groups():
    return set(rto_tf.Policy.load("policy.json").groups)


def saved(rows, form):
    rows.to_csv("rows.csv", index=False)
    rows.to_json("rows.jsonl", orient="records", lines=True)
    rows.to_parquet("rows.parquet")
    return f"rows.{form}"


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("case", SPELLINGS)
def test_the_command_and_python_take_the_same_text_for_the_same_group(run, case, form):
    rows = scored(groups=SPELLINGS[case])
    name = saved(rows, form)
    assert "Warning" not in run(FIT.replace("rows.csv", name)).stderr
    policy = rto_tf.Policy.load("policy.json")
    assert len(policy.groups) == 2
    assert policy.thresholds == rto_tf.fit(rows.score, rows[["group"]]).thresholds
    run(f"apply policy.json {name} --score score -o out.parquet")
    written = pd.read_parquet("out.parquet")
    assert written.rto_known_group.all()
    np.testing.assert_array_equal(written.rto_prediction, policy.predict(rows.score, rows.group))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_groups_are_matched_as_written_on_request(run, form):
    name = saved(scored(groups=("1.0", "1", " 2")), form)
    run(f"{FIT} --group-spelling exact".replace("rows.csv", name))
    assert groups() == {"1.0", "1", " 2"}


def test_numbers_and_booleans_have_no_spelling_to_match_exactly(run):
    rows = scored(groups=(1, 2, 3)).astype({"group": float}).assign(member=[True, False] * 300)
    saved(rows, "parquet")
    run(f"{FIT} --group member --group-spelling exact".replace("csv", "parquet"))
    assert ("3", "1") in groups()
    assert "unadjusted" not in run(AUDIT).stderr


@pytest.mark.parametrize("spelling", [" {}", "{}.0"])
def test_text_that_a_server_would_leave_unadjusted_is_warned_of_and_passes_no_audit(run, spelling):
    rows, policy = prepare(scored(groups=("1", "2")), group_spelling="exact")
    rows.assign(group=rows.group.map(spelling.format)).to_csv("rows.csv", index=False)
    place = f"line 2, column 'group': the policy spells the group {spelling.format(1)!r} as '1'"
    assert place in run(APPLY).stderr
    expected = policy.predict(rows.score, rows.group)
    np.testing.assert_allclose(pd.read_csv("out.csv").rto_prediction, expected)
    assert place in run(f"{AUDIT} --max-gap 0.5", code=2).stderr

    stored = json.loads(policy.to_json()) | {"group_spelling": "tidy", "sha256": None}
    with open("policy.json", "w", encoding="utf-8") as file:
        json.dump(stored, file)
    run(f"{AUDIT} --max-gap 0.5")


def test_spellings_of_a_missing_value_do_not_count_as_lookalikes(run):
    scored(groups=("a", "b", "Unknown", "UNKNOWN")).to_csv("rows.csv", index=False)
    run(FIT)
    assert groups() == {"a", "b"}
    assert "'UNKNOWN' differs from 'Unknown'" in run(f"{FIT} --missing-value ?", code=2).stderr


@pytest.mark.parametrize(
    ("other", "by"), [("Male.", "a full stop"), ("Male\xa0", "case or spaces")]
)
def test_a_spelling_that_every_surface_takes_for_another_group_is_refused(run, other, by):
    scored(groups=("Female", "Male", other)).to_csv("rows.csv", index=False)
    assert f"{other!r} differs from 'Male' (line 3) only by {by}" in run(FIT, code=2).stderr


def test_a_missing_value_among_banded_numbers_is_missing_as_in_python(run):
    rows = scored(groups=(20, 40, "Unknown", "?"))
    rows.to_csv("rows.csv", index=False)
    run(f"{FIT} --bands group=30")
    policy = rto_tf.fit(rows.score, rows[["group"]], regroup={"group": [30]})
    assert rto_tf.Policy.load("policy.json") == policy
