"""An auditor's flags, and the evidence in the command's report."""

import hashlib
import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rto_tf
from rto_tf.cli import measure, reporting
from rto_tf.cli.tables import column_store
from tests.cli.samples import prepare, write
from tests.report.pages import words

COUNTS = "sex,outcome,n\nM,Hired,40\nM,Offered,8\nM,No,32\nF,Hired,12\nF,No,20\nF,Not called,8\n"
MEASURE = "measure rows.csv --decision outcome --group sex --count n"
YESES = "--positive-decision Hired --positive-decision Offered"


def page(name="report.html"):
    return Path(name).read_text(encoding="utf-8")


def test_a_table_of_counts_with_several_yeses(run, monkeypatch):
    monkeypatch.setattr(reporting.hashlib, "sha256", None)  # Only a report needs it.
    write(COUNTS)
    women, _ = json.loads(run(f"{MEASURE} {YESES} --json").stdout)["groups"]
    figures = [women[name] for name in ("rows", "ratio", "z", "p_value", "shortfall")]
    assert figures == pytest.approx([40, 0.5, 3.098, 0.00341, 8], rel=1e-3)
    for reference in ("F", "Sex=F"):
        printed = json.loads(run(f"{MEASURE} {YESES} --reference {reference} --json").stdout)
        assert (printed["reference"], printed["groups"][1]["ratio"]) == (
            {"sex": "F"},
            pytest.approx(2),
        )
    twice = run(f"{MEASURE} --positive-decision Hired --positive-decision Hired --json")
    assert json.loads(twice.stdout)["rate"] == pytest.approx(52 / 120)


@pytest.mark.parametrize(
    ("count", "flags", "message"),
    [
        ("-8", YESES, "line 3, column 'n': the count is -8"),
        ("8.5", YESES, "line 3, column 'n': the count is 8.5"),
        ("8", f"{YESES} --reference W", "--reference is 'W', which is no group"),
        ("8", f"{YESES} --reference sex=F --reference M", "every time or never"),
        ("8", f"{YESES} --key n", "does not go with --count"),
        ("8", "--positive-decision Hired", "repeat --positive-decision"),
        ("8", YESES.replace("Offered", "Ofered"), "Check the spelling"),
    ],
)
def test_bad_input_is_named(run, count, flags, message):
    write(COUNTS.replace("Offered,8", f"Offered,{count}"))
    assert message in run(f"{MEASURE} {flags}", code=2).stderr


@pytest.mark.parametrize("batch", [1000, 70])
def test_the_median_counts_weights_and_a_criterion_agree_with_python(run, monkeypatch, batch):
    monkeypatch.setattr(column_store, "BATCH_ROWS", batch)
    monkeypatch.setattr(measure, "MAX_EXACT_ROWS", batch)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"s": rng.integers(-500, 900, 300), "g": rng.choice(list("abc"), 300)})
    rows["y"] = np.where(rng.random(300) < 0.6, rows.s > 0, rng.integers(2, size=300))
    rows["n"] = (rng.pareto(1, 300) * 100).astype(int)
    rows["w"] = rng.integers(0, 3, 300) / 2
    rows.to_csv("rows.csv", index=False)
    limits = {"max_gap": 0.05, "criterion": "false_positive_rate_parity"}
    expected = rto_tf.measure(
        rows.s, rows.g, rows.y, counts=rows.n, sample_weight=rows.w, cutoff="median", reference="b"
    )
    result = run(
        "measure rows.csv --score s --group g --label y --count n --weight w --cutoff median "
        "--reference b --max-gap 0.05 --criterion false_positive_rate_parity --json",
        code=1,
    )
    printed = json.loads(result.stdout)
    assert (printed["subject"], printed["rows"]) == (expected.settings.subject, expected.rows)
    assert printed["gap_bound"] == pytest.approx(expected.gap_bound)
    limit = expected.check(**limits).limits["max_gap"]
    assert printed["verdict"]["limits"]["max_gap"]["upper"] == pytest.approx(limit.upper)
    # One row stands for most of the people.
    assert re.findall("Warning: (.*?) of the rows have a score exactly", result.stderr) == ["84.4%"]


def test_a_week_without_the_reference_or_with_counts_of_0_is_not_met(run):
    days = pd.date_range("2026-03-02", periods=14).strftime("%Y-%m-%d")
    flags = "--decision yes --group g --count n --time day --every week --max-gap 0.2 --reference a"
    for absent, code in (("", 0), ("a", 1), ("abc", 1)):
        lines = [
            f"{day},{g},{yes},{0 if g in absent and k > 6 else 100}"
            for k, day in enumerate(days)
            for g in "abc"
            for yes in (0, 1)
        ]
        write("\n".join(["day,g,yes,n", *lines]))
        run(f"measure rows.csv {flags} --as-of 2026-03-16", code=code)


def test_the_report_names_its_file_and_its_command_repeats_it(run):
    write(COUNTS, "it's <b>.csv")
    run("measure", "it's <b>.csv", *f"{MEASURE} {YESES} --html report.html".split()[2:])
    first = page()
    digest = hashlib.sha256(COUNTS.encode()).hexdigest()
    for fact in (
        f"it's <b>.csv, {len(COUNTS)} bytes, SHA-256 {digest}",
        "outcome (decision), sex (group), n (count)",
        "Counted as a yes: 'Hired', 'Offered'. Counted as a no: 'No', 'Not called'.",
        f"rto-tf {rto_tf.__version__}",
    ):
        assert fact in words(first)
    Path("report.html").unlink()
    run(*shlex.split(html.unescape(re.search("<code>(.*)</code>", first)[1]))[1:])
    assert page() == first


def test_an_audit_takes_a_reference_and_counts_rows_of_no_weight(run):
    rows, _ = prepare()
    rows.assign(weight=[0] * 9 + [1] * 591).to_csv("rows.csv", index=False)
    flags = "--score score --weight weight --reference group=01 --html report.html"
    assert "against 01" in run(f"audit policy.json rows.csv {flags}").stdout
    assert "Left out for a weight of 0 9 rows" in words(page())
    assert "SHA-256" in page()


def test_the_terminal_says_what_counts_as_a_no_beside_several_yeses(run):
    write("g,d\n" + "a,Hired\na,Offered\nb,Rejected\nb,Withdrew\n" * 9)
    flags = "--decision d --group g --positive-decision Hired --positive-decision Offered"
    assert "as a no: 'Rejected', 'Withdrew'." in run(f"measure rows.csv {flags}").stderr
