import json
from pathlib import Path

import pytest

import rto_tf
from rto_tf.cli import input_file
from rto_tf.cli.tables import column_store
from tests.cli.samples import prepare, scored

AUDIT = "audit policy.json rows.csv --score score"


@pytest.mark.parametrize("score_type", ["probability", "regression"])
def test_audit_prints_the_librarys_audit(run, score_type):
    rows, policy = prepare(score_type=score_type)
    settings = {"sample_weight": rows.weight, "confidence": 0.9, "held_out": False}
    expected = rto_tf.audit(policy, rows.score, rows.group, rows.label, **settings)
    command = f"{AUDIT} --label label --weight weight --confidence 0.9 --not-held-out"
    assert run(command).stdout == f"{expected}\n"
    figures = json.loads(json.dumps(expected.to_dict()))
    assert json.loads(run(f"{command} --json").stdout) == {
        **figures,
        "verdict": None,
        "objections": [],
    }


def test_max_gap_passes_on_like_rows_and_exits_with_1_after_drift(run):
    prepare(scored(9000))
    rows = scored(9000, seed=1)
    rows.to_csv("rows.csv", index=False)
    assert "Every limit is met" in run(f"{AUDIT} --held-out --max-gap 0.1").stderr
    rows.loc[rows.group == "EU", "score"] *= 0.7
    rows.to_csv("rows.csv", index=False)
    result = run(f"{AUDIT} --held-out --max-gap 0.1 --json --html report.html", code=1)
    (objection,) = json.loads(result.stdout)["objections"]
    assert "over --max-gap 0.1" in objection
    assert "'EU'" in objection
    assert result.stderr.count("\nBreached: ") == 1
    assert Path("report.html").exists()


def test_a_limit_is_not_met_for_want_of_evidence(run):
    rows, _ = prepare()
    assert "no labels" in run(f"{AUDIT} --max-accuracy-drop 1", code=1).stderr
    rows[rows.group == "EU"].to_csv("rows.csv", index=False)
    said = run(f"{AUDIT} --max-gap 1 --html report.html", code=1).stderr
    assert "fewer than two groups" in said
    assert "has no rows of '01'" in said
    assert "The report has no frontier" in said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-gap -1", "--max-gap must be 0 or more"),
        ("--max-gap nan", "--max-gap must be a finite number"),
        ("--max-error-increase 1", "Use --max-accuracy-drop"),
        ("--min-compared-share 95", "For 90%, pass 0.9"),
        ("--key nobody", "nobody"),
        ("--confidence 95", "--confidence must lie strictly between"),
        ("--html policy.json", "would replace an input"),
        ("--html r.html --held-out --fit-rows rows.csv", "a file other than FILE"),
    ],
)
def test_bad_input_exits_with_2_so_that_it_is_not_taken_for_a_breach(run, flags, message):
    prepare()
    assert message in run(f"{AUDIT} {flags}", code=2).stderr


def test_a_long_file_is_audited_as_its_rows_are(run, monkeypatch):
    monkeypatch.setattr(input_file, "MAX_EXACT_ROWS", 100)
    rows, policy = prepare(epsilon=0.1)
    result = run(f"{AUDIT} --label label --json --html report.html")
    exact = rto_tf.audit(policy, rows.score, rows.group, rows.label)
    for name in ("gap", "gap_before", "gap_bound", "accuracy"):
        assert json.loads(result.stdout)[name] == pytest.approx(getattr(exact, name), abs=1e-9)
    assert "rows that it was fitted on" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("fit", "test"), [(600, 600), (900, 600), (600, 900)])
def test_the_fit_rows_make_the_frontier_held_out(run, monkeypatch, fit, test):
    monkeypatch.setattr(input_file, "MAX_EXACT_ROWS", 600)
    prepare(scored(fit))
    scored(test, seed=1).to_csv("test.csv", index=False)
    run("audit policy.json test.csv --score score --held-out --html r.html --fit-rows rows.csv")
    page = " ".join(Path("r.html").read_text(encoding="utf-8").split())
    assert "Frontier on held-out rows" in page
    assert ("resampling" in page.lower()) == (test == 600)


def test_scores_that_all_mean_yes_meet_no_limit(run):
    rows = scored().assign(score=lambda rows: 300 + 550 * rows.score)
    rows.to_csv("rows.csv", index=False)
    fitted = run("fit rows.csv --score score --group group --score-type logit -o policy.json")
    assert "every row the same answer" in fitted.stderr
    verdict = json.loads(run(f"{AUDIT} --max-gap 0.5 --json", code=1).stdout)["verdict"]
    assert verdict["status"] == "undecided"
    assert "The base model gives every row" in verdict["limits"]["max_gap"]["reason"]


def test_rows_with_no_group_leave_a_limit_undecided_unless_that_is_accepted(run):
    rows, _ = prepare(scored(6000))
    rows.assign(group=rows.group.mask(rows.index < 3600)).to_csv("rows.csv", index=False)
    verdict = json.loads(run(f"{AUDIT} --max-gap 0.2 --json", code=1).stdout)["verdict"]
    assert (verdict["status"], verdict["compared_share"]) == ("undecided", 0.4)
    assert "--min-compared-share" in verdict["limits"]["max_gap"]["reason"]
    accepted = "--max-gap 0.2 --min-compared-share 0.4 --missing-at-random --json"
    assert json.loads(run(f"{AUDIT} {accepted}").stdout)["verdict"]["compared_share"] == 0.4


@pytest.mark.parametrize("most", [10_000, 700], ids=["in memory", "in batches"])
def test_people_and_missing_labels_count_as_in_python_in_a_file_of_any_size(run, monkeypatch, most):
    monkeypatch.setattr(input_file, "MAX_EXACT_ROWS", most)
    rows = scored(3000).assign(id=lambda rows: rows.index % 400, half=lambda rows: rows.index % 2)
    policy = rto_tf.fit(rows.score, rows[["group"]], labels=rows.label, criterion="equalized_odds")
    policy.save("policy.json")
    rows = rows.assign(label=rows.label.mask((rows.score < 0.5) & (rows.index % 7 > 1)))
    rows.to_csv("rows.csv", index=False)
    columns = rows.score, rows[["group"]], rows.label
    flags = "--label label --key id --max-gap 0.9 --json"
    for command, expected in {
        f"{AUDIT} --by half": rto_tf.audit(policy, *columns, keys=rows.id, by=rows[["half"]]),
        "measure rows.csv --score score --cutoff 0.5 --group group": rto_tf.measure(
            *columns, keys=rows.id, cutoff=0.5
        ),
    }.items():
        printed = json.loads(run(f"{command} {flags}").stdout)
        figures = expected.to_dict()
        for name in ("gap", "gap_bound", "accuracy"):
            assert printed[name] == pytest.approx(figures[name], abs=1e-9)
        for name in ("effective_rows", "true_positive_rate"):
            assert [g[name] for g in printed["groups"]] == pytest.approx(
                [g[name] for g in figures["groups"]]
            )


def test_a_limit_in_percentage_points_is_refused(run):
    prepare()
    assert "5 points is 0.05" in run(f"{AUDIT} --max-gap 5", code=2).stderr


def test_a_long_regression_with_few_labels_and_a_batch_of_no_group_has_the_rows_error(
    run, monkeypatch
):
    rows, policy = prepare(score_type="regression")
    rows.loc[:149, "group"] = None
    rows.loc[(rows.index % 3 == 0) & (rows.index % 4 > 0), "label"] = None
    rows.to_csv("rows.csv", index=False)
    monkeypatch.setattr(input_file, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(column_store, "BATCH_ROWS", 100)
    printed = json.loads(run(f"{AUDIT} --label label --json --html report.html").stdout)
    with pytest.warns(rto_tf.RTOWarning, match="left out 150 rows"):
        exact = rto_tf.audit(policy, rows.score, rows.group, rows.label)
    for name in ("error", "error_before", "compared_share"):
        assert printed[name] == pytest.approx(getattr(exact, name), abs=1e-9)


@pytest.mark.parametrize("most", [10_000, 100], ids=["in memory", "in batches"])
def test_the_fit_rows_shuffled_are_not_held_out(run, monkeypatch, most):
    monkeypatch.setattr(input_file, "MAX_EXACT_ROWS", most)
    prepare()[0].sample(frac=1, random_state=0).to_csv("rows.csv", index=False)
    assert "they are not held out" in run(f"{AUDIT} --held-out --html r.html", code=2).stderr
    assert not Path("r.html").exists()


def test_the_values_that_mean_not_known_apply_to_other_attributes_and_to_measure(run):
    rows, _ = prepare()
    rows.assign(age=rows.index % 50, race=["a", "b", "Unknown", "n.a."] * 150).to_csv(
        "rows.csv", index=False
    )
    printed = json.loads(run(f"{AUDIT} --by race --by age --bands age=25 --json").stdout)
    assert printed["after"]["by"]["race"]["missing_rows"] == 150
    measure = "measure rows.csv --decision label --group race --json --missing-value n.a."
    assert json.loads(run(f"{measure} --missing-value unknown").stdout)["missing_rows"] == 300


def test_batches_in_which_no_row_has_a_group_count_as_missing(run, monkeypatch):
    monkeypatch.setattr("rto_tf.cli.input_file.MAX_EXACT_ROWS", 300)
    monkeypatch.setattr("rto_tf.cli.tables.column_store.BATCH_ROWS", 300)
    rows = scored(900)
    options = {"score_type": "regression", "criterion": "distribution_parity"}
    rto_tf.fit(rows.score, rows[["group"]], **options).save("policy.json")
    rows.assign(group=rows.group.mask(rows.index < 300)).to_csv("rows.csv", index=False)
    printed = json.loads(run("audit policy.json rows.csv --score score --json").stdout)["after"]
    assert printed["missing_rows"] == 300
    assert printed["missing_rate"] == pytest.approx(rows.score[:300].mean())
