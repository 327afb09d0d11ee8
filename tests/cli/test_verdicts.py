"""Cases in which a verdict could mislead, or say too little."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import rto_tf
from tests.cli.samples import FIT, prepare, scored, write

TABLE = "measure rows.csv --group group --count people --yeses hired"
SCORES = "measure rows.csv --score score --group group"


def table(*rows, header="group,people,hired"):
    write("\n".join([header, *rows]))


def verdict(run, command, code):
    return json.loads(run(f"{command} --json", code=code).stdout)["verdict"]


def test_a_large_table_far_under_the_limit_is_breached_in_a_few_short_lines(run):
    table("A,24000,7200", "B,599,120")
    limit = verdict(run, f"{TABLE} --min-ratio 0.8", 1)["limits"]["min_ratio"]
    assert (limit["status"], limit["worst"]) == ("breached", [["B"], ["A"]])
    result = run(f"{TABLE} --min-ratio 0.8", code=1)
    assert result.stderr.startswith("Breached")
    assert "`" not in result.stderr
    assert "Fit a policy" not in result.stderr
    assert "Every row is a different person" in result.stderr
    assert max(map(len, result.stderr.splitlines())) <= 100


def test_an_undecided_limit_names_the_share_that_would_leave_it_met(run):
    table(*(f"{group},10000,3000" for group in "ABCDE"), "F,20,6", "G,10,3")
    limit = verdict(run, f"{TABLE} --min-ratio 0.8", 1)["limits"]["min_ratio"]
    assert (limit["status"], len(limit["met_for"])) == ("undecided", 5)
    (flag,) = re.findall(r"--min-share \d+\.\d+", limit["reason"])
    assert flag in " ".join(run(f"{TABLE} --min-ratio 0.8", code=1).stderr.split())
    run(f"{TABLE} --min-ratio 0.8 {flag}")


@pytest.mark.parametrize(("hired", "status"), [(17, "met"), (15, "breached")])
def test_at_a_confidence_of_a_half_the_observed_ratio_decides(run, hired, status):
    table("A,40,20", f"B,40,{hired}")
    assert verdict(run, f"{TABLE} --min-ratio 0.8", 1)["status"] == "undecided"
    code = int(status != "met")
    assert verdict(run, f"{TABLE} --min-ratio 0.8 --confidence 0.5", code)["status"] == status


def test_blank_groups_that_could_hide_a_breach_need_their_own_flag(run):
    table("A,83000,41500", "B,11900,5700", ",5100,0")
    command = f"{TABLE} --min-ratio 0.8 --min-compared-share 0.9"
    limit = verdict(run, command, 1)["limits"]["min_ratio"]
    assert limit["status"] == "undecided"
    assert "--missing-at-random" in limit["reason"]
    run(f"{command} --missing-at-random")


def test_the_least_share_is_of_all_the_rows(run):
    table("A,481,240", "B,400,200", "C,19,15", "Unknown,100,50")
    assert json.loads(run(f"{TABLE} --min-share 0.02 --json").stdout)["gap"] < 0.01
    assert json.loads(run(f"{TABLE} --min-share 0.018 --json").stdout)["gap"] > 0.28


def test_a_reference_on_a_cross_is_the_group_that_the_breach_is_against(run):
    rows = ("F,W,9000,4500", "M,W,9000,4600", "F,B,9000,2700", "M,B,9000,6300")
    table(*rows, header="sex,group,people,hired")
    command = f"{TABLE} --group sex --reference group=W --min-ratio 0.8"
    printed = verdict(run, command, 1)
    limit = printed["limits"]["min_ratio"]
    worse, better = limit["worst"]
    rates = {("B", "F"): 2700, ("B", "M"): 6300, ("W", "F"): 4500, ("W", "M"): 4600}
    assert limit["estimate"] == pytest.approx(rates[tuple(worse)] / rates[tuple(better)])
    assert "W" in better or "reference does not apply" in " ".join(printed["remarks"])


def test_earlier_breached_months_are_named_beside_a_good_one(run):
    hired = {"2025-01-01": 500, "2025-02-01": 500, "2025-03-01": 1500}
    rows = [f"{day},A,3000,1500\n{day},B,3000,{count}" for day, count in hired.items()]
    table(*rows, header="day,group,people,hired")
    command = f"{TABLE} --time day --every month --as-of 2025-04-01 --max-gap 0.1"
    assert list(verdict(run, command, 0)["periods"].values()) == ["breached", "breached", "met"]
    said = run(command).stderr
    assert "2025-01-01" in said
    assert "2025-02-01" in said


def test_labels_that_follow_the_decisions_meet_no_limit_on_error_rates(run):
    rows = scored(6000, ("F", "M"))
    rows.assign(label=rows.label * (rows.score > 0.5)).to_csv("rows.csv", index=False)
    flags = "--cutoff 0.5 --label label --criterion true_positive_rate_parity --max-gap 0.1"
    assert verdict(run, f"{SCORES} {flags}", 1)["status"] == "undecided"


def test_fractions_are_scores_or_chances_as_in_python(run):
    rows, _ = prepare()
    with pytest.raises(ValueError, match="chance"):
        rto_tf.measure(rows.score, rows.group)
    said = run(SCORES, code=2).stderr
    assert "line 2, column 'score'" in said
    assert "--cutoff 0.5" in said
    assert "--score-type chance" in said
    for name, value in (("score_type", "chance"), ("score_type", "probability"), ("cutoff", 0.5)):
        expected = rto_tf.measure(rows.score, rows[["group"]], rows.label, **{name: value})
        flag = f"--{name.replace('_', '-')} {value}"
        assert run(f"{SCORES} --label label {flag}").stdout == f"{expected}\n"
    assert "does not go with" in run(f"{SCORES} --score-type chance --cutoff 0.4", code=2).stderr
    printed = run(f"{SCORES} --json".replace("--score score", "--score label")).stdout
    assert json.loads(printed)["gap"] == pytest.approx(rto_tf.measure(rows.label, rows.group).gap)


def test_a_regression_takes_a_limit_on_the_ratio_that_it_prints(run):
    prepare(scored(6000, ("F", "M")), score_type="regression")
    limit = verdict(run, f"{SCORES} --score-type regression --min-ratio 0.9", 1)["limits"]
    assert limit["min_ratio"]["status"] == "breached"
    run("audit policy.json rows.csv --score score --min-ratio 0.9")


def test_a_ratio_that_cannot_be_promised_gets_the_highest_that_can(run):
    scored(300, ("F", "M")).to_csv("rows.csv", index=False)
    said = run(f"{FIT} --min-ratio 0.9 --assurance 0.95", code=2).stderr
    assert "--epsilon" not in said
    run(f"{FIT} --assurance 0.95 --min-ratio " + re.findall(r"--min-ratio (0\.\d+)", said)[-1])


def test_the_fit_rows_rounded_are_not_held_out(run):
    rng = np.random.default_rng(0)
    rows, _ = prepare(pd.DataFrame({"score": rng.random(2000), "group": ["F", "M"] * 1000}))
    rows.to_csv("rows.csv", index=False, float_format="%.6f")
    said = run("audit policy.json rows.csv --score score --held-out", code=2).stderr
    assert "not held out" in said
