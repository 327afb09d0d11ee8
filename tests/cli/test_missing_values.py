import json
import re
import shlex

import pytest

import rto_tf
from rto_tf.cli import input_file
from rto_tf.cli.tables import column_store
from tests.cli.samples import FIT, prepare, scored, write

MEASURE = "measure rows.csv --decision label --group group"
# In a mortgage file, 3 is "not provided" for sex and Black for race.
MORTGAGES = "measure rows.csv --count n --yeses approved --group race --group sex --min-ratio 0.8"


def groups():
    return set(rto_tf.Policy.load("policy.json").groups)


def measured(run, command, code=0):
    return json.loads(run(f"{command} --json", code=code).stdout)


def test_a_code_is_missing_in_its_own_column_alone(run):
    lines = ("5,1,9000,7200", "5,2,9000,7200", "3,1,2000,992", "3,2,2000,992", "5,3,100,80")
    write("\n".join(["race,sex,n,approved", *lines]))
    figures = measured(run, f"{MORTGAGES} --missing-value Sex=3", code=1)
    assert figures["by"]["race"]["ratio"] == pytest.approx(0.62)
    assert (figures["missing_rows"], figures["verdict"]["status"]) == (100, "breached")
    for flags in ("--missing-value 3", "--missing-value 3 --missing-value race=6"):
        assert "a code seldom means the same" in run(f"{MORTGAGES} {flags}", code=2).stderr
    assert "which no row of 'sex' has" in run(f"{MORTGAGES} --missing-value sex=9", code=1).stderr
    assert "'sx' is none of the columns" in run(f"{MORTGAGES} --missing-value sx=3", code=2).stderr


@pytest.mark.parametrize(
    ("value", "flag"),
    [
        (">=65", ">=65"),
        ("code=9", "code=9"),
        ("code=9", "group=code=9"),
        ("group=9", "group=group=9"),
    ],
)
def test_a_missing_value_may_hold_an_equals_sign(run, value, flag):
    scored(groups=("a", "b", value)).to_csv("rows.csv", index=False)
    run(f"{FIT} --missing-value {flag}")
    assert groups() == {"a", "b"}


@pytest.mark.parametrize("phrase", ["Race Not Available", "Decline to state"])
def test_a_phrase_for_not_known_is_missing_and_is_listed(run, phrase):
    scored(groups=("a", "b", phrase)).to_csv("rows.csv", index=False)
    assert measured(run, MEASURE)["missing_rows"] == 200
    assert phrase in run(MEASURE).stdout
    assert phrase in run(FIT).output
    assert groups() == {"a", "b"}
    assert phrase in run("audit policy.json rows.csv --score score").stdout


@pytest.mark.parametrize("value", ["NA", "None", "Not applicable"])
def test_a_value_that_may_be_a_group_is_refused_with_the_flags_for_each_reading(run, value):
    scored(groups=("a", "b", value, "Unknown")).to_csv("rows.csv", index=False)
    assert repr(value) in run(MEASURE, code=2).stderr
    as_missing, as_group = re.findall(r"pass (.*?)\.(?: |$)", run(FIT, code=2).stderr, re.M)
    run(*FIT.split(), *shlex.split(as_missing))
    assert groups() == {"a", "b"}
    run(*FIT.split(), *shlex.split(as_group))
    assert groups() == {"a", "b", value}
    run("audit policy.json rows.csv --score score")


@pytest.mark.parametrize("most", [10_000, 100], ids=["in memory", "in batches"])
def test_codes_and_words_among_banded_numbers_are_named(run, monkeypatch, most):
    monkeypatch.setattr(input_file, "MAX_EXACT_ROWS", most)
    monkeypatch.setattr(column_store, "BATCH_ROWS", most)
    rows = scored(groups=(20, 40))
    rows.loc[550:552, "group"] = [8888, "Refused", "NA"]
    rows.to_csv("rows.csv", index=False)
    for command in (FIT, MEASURE):
        said = run(f"{command} --bands group=30").stderr
        assert "--missing-value group=8888" in said
    flags = "--bands group=30 --missing-value group=8888 --missing-value group=Refused"
    result = run(f"{MEASURE} {flags}")
    assert "Warning" not in result.stderr
    assert "Refused" in result.stdout
    assert measured(run, f"{MEASURE} {flags}")["missing_rows"] == 3


@pytest.mark.parametrize("yeses", ["Hired", "Hired --positive-decision Hired"])
def test_a_decision_that_is_not_recorded_is_never_a_no(run, yeses):
    write("group,label\nF,Hired\nM,Not recorded\nM,Hired\n")
    said = run(f"{MEASURE} --positive-decision {yeses}", code=2).stderr
    assert "line 3, column 'label': it holds 'Not recorded'" in said


def test_a_label_that_is_not_recorded_is_an_empty_cell(run):
    rows, _ = prepare()
    words = rows.label.map({0: "no", 1: "yes"})
    command = "audit policy.json rows.csv --score score --label label --positive-label yes"
    rows.assign(label=words.mask(rows.index < 60)).to_csv("rows.csv", index=False)
    expected = run(command).stdout
    rows.assign(label=words.mask(rows.index < 60, "Not recorded")).to_csv("rows.csv", index=False)
    assert run(command).stdout == expected
    said = run(f"{FIT} --label label --positive-label yes --rho labels", code=2).stderr
    assert "it holds 'Not recorded'" in said
