import numpy as np
import pandas as pd
import pytest

from tests.cli.samples import APPLY, FIT, prepare, scored

FORMS = {"padded": " {} ", "a float's text": "{}.0"}


def decisions(run, name):
    said = run(f"apply policy.json {name} --score score --key id -o out.parquet").stderr
    return pd.read_parquet("out.parquet").rto_decision, said


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["rows.parquet", "rows.jsonl", "rows.xlsx"])
def test_a_key_stored_as_text_draws_as_it_does_in_python(run, name, form):
    rows, policy = prepare(scored().assign(id=list(map(FORMS[form].format, range(600)))), gamma=1)
    rows.to_parquet("rows.parquet")
    rows.to_json("rows.jsonl", orient="records", lines=True)
    rows.to_excel("rows.xlsx", index=False)
    decided, said = decisions(run, name)
    np.testing.assert_array_equal(decided, policy.decide(rows.score, rows.group, rows.id))
    assert "Warning" not in said


@pytest.mark.parametrize("name", ["rows.parquet", "rows.jsonl"])
def test_a_key_stored_as_a_float_draws_as_it_does_in_python(run, name):
    rows, policy = prepare(scored().assign(id=np.arange(600.0)), gamma=1)
    rows.to_parquet("rows.parquet")
    rows.to_json("rows.jsonl", orient="records", lines=True)
    decided, said = decisions(run, name)
    np.testing.assert_array_equal(decided, policy.decide(rows.score, rows.group, rows.id))
    assert "Warning" not in said


@pytest.mark.parametrize("form", FORMS)
def test_a_key_that_is_rewritten_in_a_csv_is_warned_of(run, form):
    keys = [FORMS[form].format(i) if i > 2 else str(i) for i in range(600)]
    rows, policy = prepare(scored().assign(id=keys), gamma=1)
    decided, said = decisions(run, "rows.csv")
    np.testing.assert_array_equal(decided, policy.decide(rows.score, rows.group, np.arange(600)))
    assert f"line 5, column 'id': 597 key(s) such as {keys[3]!r}" in said


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        (["7"] * 600, "has only 1 different key(s) in 600 rows"),
        (["F", "M"] * 300, "has only 2 different key(s)"),
        ([*map(str, range(598)), "NA", "NA"], "line 600, column 'id': 2 rows have a key such as"),
    ],
)
def test_a_key_that_many_people_share_is_warned_of(run, keys, warning):
    prepare(scored().assign(id=keys))
    assert warning in run(f"{APPLY} --key id").stderr


@pytest.mark.parametrize(
    ("flag", "key"), [("", "-1"), ("--no-key 0", "0"), ("--no-key 007", "007")]
)
def test_rows_with_the_key_for_none_get_a_draw_each(run, flag, key):
    rows = scored(2000).assign(id=key)
    rows.loc[0, "id"] = "7"
    rows.to_csv("rows.csv", index=False)
    run(f"{FIT} --gamma 1 {flag}")
    decided, said = decisions(run, "rows.csv")
    assert f"line 3, column 'id': the key is {key!r}, which is --no-key. The 1,999 row(s)" in said
    assert "different key" not in said
    assert (decided != decisions(run, "rows.csv")[0]).mean() > 0.2


def test_every_key_is_a_person_on_request(run):
    scored().assign(id=-1).to_csv("rows.csv", index=False)
    run(f"{FIT} --gamma 1 --no-key=")
    assert (decisions(run, "rows.csv")[0] == decisions(run, "rows.csv")[0]).all()


def test_a_few_rows_for_each_person_are_no_cause_for_a_warning(run):
    prepare(scored().assign(id=np.arange(600) // 12))
    assert "Warning" not in run(f"{APPLY} --key id").stderr


def test_no_key_is_warned_of_where_a_decision_is_random(run):
    rows, policy = prepare()
    h = policy.predict(rows.score, rows.group)
    said = run(APPLY).stderr
    assert f"{np.sum((h > 0) & (h < 1))} row(s) got a random decision" in said
    assert "--key" in said
    rows[(h == 0) | (h == 1)].to_csv("rows.csv", index=False)
    assert "Warning" not in run(APPLY).stderr
