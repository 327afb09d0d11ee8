import datetime
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import rto_tf
from rto_tf.cli.main import main
from rto_tf.cli.tables import column_store
from tests.cli.samples import scored, write
from tests.support import docs

HIRING = "measure rows.csv --decision outcome --positive-decision Hired --group sex"
WEEKLY = f"{HIRING} --time at --every week"


def log(days=24, first="2025-03-03", each=400):
    """From a Monday on, half of each sex is hired; but in the third week, a tenth of the women."""
    day, place = np.divmod(np.arange(days * each), each)
    sex = np.where(place % 2, "M", "F")
    hired = place // 2 % 10 < np.where((day // 7 == 2) & (sex == "F"), 1, 5)
    at = pd.Timestamp(first) + pd.to_timedelta(day, "D") + pd.to_timedelta(place, "min")
    return pd.DataFrame({"at": at, "sex": sex, "outcome": np.where(hired, "Hired", "Declined")})


def test_the_figures_are_the_librarys_in_batches_of_any_size(run, monkeypatch):
    rows = scored(3000).assign(age=np.arange(3000) % 70 + 0.5)
    rows.loc[::7, "label"] = None
    rows.loc[::11, "age"] = None
    rows.loc[:299, "group"] = None
    rows.to_csv("rows.csv", index=False)
    expected = rto_tf.measure(
        rows.score,
        rows[["group", "age"]],
        rows.label,
        sample_weight=rows.weight,
        cutoff=0.4,
        regroup={"age": [25, 45], "group": {"01": "EU"}},
    )
    monkeypatch.setattr(column_store, "BATCH_ROWS", 250)
    printed = run(
        "measure rows.csv --score score --cutoff 0.4 --group group --group age --label label "
        "--weight weight --bands age=25,45 --merge group=01:EU --json"
    )
    fields = json.loads(printed.stdout)
    assert "no row has" not in printed.stderr
    for ours, theirs in ((fields, expected), (fields["by"]["age"], expected.by["age"])):
        for name in ("gap", "gap_bound", "ratio_bound", "true_positive_rate_gap", "missing_rows"):
            assert ours[name] == pytest.approx(getattr(theirs, name))


@pytest.mark.parametrize(
    ("limit", "code"),
    [("--max-gap 0.15", 0), ("--max-gap 0.12", 1), ("--min-ratio 0.7", 0), ("--min-ratio 0.75", 1)],
)
def test_a_limit_is_judged_on_its_bound(run, limit, code):
    log().to_csv("rows.csv", index=False)
    printed = run(f"{HIRING} {limit}", code=code)
    # The gap is 0.4 · 7/24 = 0.1167, and the ratio 0.7667.
    assert "Gap: 0.1167" in printed.stdout
    assert printed.stderr.startswith("Undecided" if code else "Met")


def watched(run, rows, as_of, flags="--every week"):
    """Returns the JSON of a log with a limit of 0.2 on its gap, whose exit code must agree."""
    rows.to_csv("rows.csv", index=False)
    command = f"{HIRING} --time at {flags} --max-gap 0.2 --json --as-of {as_of}"
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    fields = json.loads(result.stdout)
    assert result.exit_code == (fields["verdict"]["status"] != "met")
    return fields


def test_a_log_is_judged_on_the_last_period_that_ended(run):
    fields = watched(run, log(), "2025-03-26", "--every week --html log.html")
    periods = [(p["start"][5:], p["full"], p["judged"]) for p in fields["periods"]]
    assert periods[1:] == [("03-10", True, False), ("03-17", True, True), ("03-24", False, False)]
    assert [p["measurement"]["gap"] for p in fields["periods"]] == pytest.approx([0, 0, 0.4, 0])
    assert "2025-03-17 to 2025-03-23" in fields["objections"][0]
    assert fields["verdict"]["limits"]["max_gap"]["estimate"] == pytest.approx(0.4)
    assert "(judged)" in Path("log.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("as_of", "status"),
    [
        ("2025-03-16", "met"),
        ("2025-03-18", "breached"),  # The week in progress.
        ("2025-03-30", "breached"),  # The fair week after it has not ended.
        ("2025-03-31", "met"),
        ("2025-04-07", "undecided"),
        ("2028-01-01", "undecided"),
        ("2025-03-09", "undecided"),
        ("2024-01-01", "undecided"),
    ],
)
def test_the_verdict_is_that_of_the_day_that_is_asked_for(run, as_of, status):
    assert watched(run, log(days=28), as_of)["verdict"]["status"] == status


def months():
    """January and February 2025 are fair. In March, the gap is 0.4."""
    rows = log(days=90, first="2025-01-01", each=40)
    hired = rows.index // 2 % 10 < np.where((rows["at"].dt.month == 3) & (rows.sex == "F"), 1, 5)
    return rows.assign(outcome=np.where(hired, "Hired", "Declined"))


def with_newcomers(_):
    """X is under 2% of the log and a third of March, and nobody of X is hired."""
    march = log(days=31, first="2025-03-01", each=6).assign(
        outcome=["Hired", "Declined", "Declined", "Hired"] * 46 + ["Hired"] * 2
    )
    old = log(days=59, first="2025-01-01", each=100).assign(
        outcome=lambda r: np.where(r.index // 2 % 2, "Hired", "Declined")
    )
    return pd.concat([old, march, march[::2].assign(sex="X", outcome="Declined")])


@pytest.mark.parametrize(
    "changed",
    [
        lambda rows: rows.query("at < '2025-03-31'"),
        lambda rows: rows[(rows["at"].dt.day_of_week < 5) | (rows.index == 125)],
        lambda rows: rows.assign(at=rows["at"].dt.strftime("%Y-%m-01")),
        lambda rows: rows.assign(at=rows["at"].dt.strftime("%Y-%m-%dT%H:%M:00+11:00")),
        with_newcomers,
    ],
    ids=["no last day", "one Saturday", "dated the 1st", "an offset", "a new group"],
)
def test_an_unfair_month_is_breached_however_its_rows_are_dated(run, changed):
    fields = watched(run, changed(months()), "2025-04-10", "--every month --min-share 0.02")
    assert fields["verdict"]["status"] == "breached"


def test_weekdays_that_the_log_never_has_are_passed_over(run):
    rows = log(days=14, each=1000)
    workdays = rows[rows["at"].dt.day_of_week < 5]
    assert watched(run, workdays, "2025-03-17", "--every day")["verdict"]["status"] == "met"
    fields = watched(run, workdays, "2025-03-15")
    assert [p["judged"] for p in fields["periods"]] == [False, True]
    # A log that stops on its first Thursday has not shown that Fridays are closed.
    assert "no rows" in watched(run, rows[:4000], "2025-03-08", "--every day")["objections"][0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (log(days=14, each=4), "the true figure could be"),
        (log(days=14).query("at < '2025-03-10' or sex == 'M'"), "fewer than two groups"),
        (pd.concat([log(days=14), log(days=2).assign(sex="X")]), "no rows of 'X'"),
        (log(days=7), "There are no rows"),
        (log(days=10), "runs only from 2025-03-03 to 2025-03-12"),
        (log(days=14, each=2000).query("at < '2025-03-10' or index % 2000 < 400"), "a quarter"),
        (log(days=14).assign(sex=lambda r: r.sex.mask(r.index > 4479)), "40.0% have no group"),
        (log(days=14).assign(sex=lambda r: r.sex.mask(r.index > 2799)), "no rows of 'F', 'M'"),
        (log(days=14).assign(outcome="Declined"), "the same answer"),
    ],
    ids=[
        "sparse",
        "one group",
        "gone",
        "empty",
        "cut short",
        "thin",
        "blank groups",
        "no group",
        "no yes",
    ],
)
def test_a_period_with_too_little_in_it_is_undecided(run, rows, message):
    fields = watched(run, rows, "2025-03-17", "--every week --html log.html")
    assert fields["verdict"]["status"] == "undecided"
    assert message in fields["objections"][0]


@pytest.mark.parametrize(
    ("kept", "message"),
    [
        ("at < '2025-02-05' or at >= '2025-02-22'", "no rows on 17 of its days"),
        ("at < '2025-02-12'", "runs only"),
        ("at < '2025-02-08' or sex == 'M'", "share of 'F' in the rows is under half"),
        ("at < '2025-02-14' or at >= '2025-02-18'", None),
    ],
    ids=["an outage", "a stop", "one group stops", "a holiday"],
)
@pytest.mark.parametrize("stray", ["1970-01-01", "2024-11-20"])
def test_a_month_with_holes_is_undecided_whatever_stray_dates_the_log_has(
    run, kept, message, stray
):
    rows = months().query("at < '2025-03-01'")
    rows = pd.concat([rows[:1].assign(at=pd.Timestamp(stray)), rows.query(kept)])
    fields = watched(run, rows, "2025-03-01", "--every month")
    assert fields["verdict"]["status"] == ("undecided" if message else "met")
    assert message is None or message in fields["objections"][0]


def test_a_log_is_judged_as_of_today(run):
    for days_ago, code in ((14, 0), (40, 1)):
        first = datetime.date.today() - datetime.timedelta(days_ago)
        log(days=14, first=first).to_csv("rows.csv", index=False)
        run(f"{WEEKLY} --max-gap 0.3", code=code)


@pytest.mark.parametrize(
    "written",
    [
        lambda at: at.dt.strftime("%d/%m/%Y %H:%M"),
        lambda at: at.dt.strftime("%m/%d/%Y %I:%M %p"),
        lambda at: at.dt.strftime("%d.%m.%Y"),
        lambda at: at.dt.strftime("%Y%m%d"),
        lambda at: at.dt.strftime("%b %d, %Y"),
        lambda at: at.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        lambda at: at.dt.tz_localize("-05:00"),
        lambda at: (at - pd.Timestamp(0)) // pd.Timedelta("1s"),
        lambda at: (at - pd.Timestamp(0)) // pd.Timedelta("1ms"),
    ],
)
def test_dates_as_people_write_them_give_one_result(run, written):
    rows = log(each=20)
    rows.to_csv("rows.csv", index=False)
    expected = run(WEEKLY).stdout
    rows.assign(at=written(rows["at"])).sample(frac=1).to_csv("rows.csv", index=False)
    assert run(WEEKLY).stdout == expected


def test_typed_dates_give_that_result_too(run):
    pytest.importorskip("openpyxl")
    rows = log(each=20)
    rows.to_csv("rows.csv", index=False)
    rows.to_excel("rows.xlsx", index=False)
    rows.assign(at=rows["at"].dt.tz_localize("-05:00")).to_parquet("rows.pq")
    assert len({run(WEEKLY.replace("csv", end)).stdout for end in ("csv", "xlsx", "pq")}) == 1


def test_a_date_with_two_readings_gets_the_formats_that_settle_it(run):
    rows = log(days=9, each=20)
    rows.assign(at=rows["at"].dt.strftime("%d.%m.%Y %H:%M")).to_csv("rows.csv", index=False)
    message = run(WEEKLY, code=2).stderr
    assert "line 22, column 'at': '04.03.2025 00:00' could have the day first" in message
    assert "--time-format %d.%m.%Y or --time-format %m.%d.%Y" in message
    assert "2025-03-10" in run(f"{WEEKLY} --time-format %d.%m.%Y").stdout


@pytest.mark.parametrize(
    ("row", "flags", "message"),
    [
        ("2025-03-04,F,Withdrew", "", "line 4, column 'outcome': the decision is 'Withdrew'"),
        ("2025-03-04,F,", "", "--decision needs a decision in every row"),
        ("soon,F,Hired", "", "line 4, column 'at': 'soon' is not a date"),
        (",F,Hired", "", "line 4, column 'at': the cell is empty. Fill in the date"),
        ("4/3/25,F,Hired", "", "'4/3/25' is not a date"),
        ("2025-03-04,F,Hired", "--time-format %Q", "--time-format '%Q' is no format"),
        ("2025-03-04,F,Hired", "--cutoff 0.4", "--cutoff does not go with --decision"),
        ("2025-03-04,F,Hired", "--score at", "one of --decision, --score and --yeses"),
        ("2025-03-04,F,Hired", "--min-ratio 80", "pass 0.8"),
        ("2025-03-04,F,Hired", "--as-of soon", "--as-of"),
        ("2025-03-04,F,Hired", "--title Q1", "pass --html too"),
        ("2025-03-04,F,Hired", "--bands sex=1", "'F' is not a number"),
        ("2025-03-04,F,Hired", "--merge sex=F", "--merge takes COLUMN=OLD:NEW"),
    ],
)
def test_bad_input_is_named(run, row, flags, message):
    write(f"at,sex,outcome\n2025-03-03,F,Hired\n2025-03-03,M,No\n{row}\n")
    assert message in run(f"{WEEKLY} {flags}", code=2).stderr


@pytest.mark.slow
def test_measuring_loads_no_tensorflow(tmp_path):
    log().to_csv(tmp_path / "rows.csv", index=False)
    code = f"""
import sys
from rto_tf.cli.main import main
main({[*WEEKLY.split(), "--html", "page.html"]}, standalone_mode=False)
print("tensorflow" in sys.modules)"""
    assert docs.run([sys.executable, "-c", code], tmp_path).endswith("\nFalse\n")


def test_rows_after_the_day_asked_for_do_not_move_the_median(run):
    rows = months().assign(score=lambda r: (r.outcome == "Hired") + r.index / 1e5)
    pd.concat([rows, log(days=20, first="2025-04-02").assign(score=9)]).to_csv("rows.csv")
    words = "measure rows.csv --score score --cutoff median --group sex --time at --every month"
    fields = json.loads(run(words + " --as-of 2025-04-01 --json").stdout)
    assert f"the median of {rows.score.median():g}" in fields["subject"]


def test_the_table_of_periods_has_the_gap_that_the_limit_is_on(run):
    rows = log(days=14).assign(label=lambda r: 1 * ((r.outcome == "Hired") | (r.index % 4 == 0)))
    rows.to_csv("rows.csv", index=False)
    flags = "--as-of 2025-03-17 --label label --criterion true_positive_rate_parity --max-gap 0.01"
    printed = run(f"{WEEKLY} {flags} --html log.html", code=1)
    # Of the women with the label 1, five in seven are hired. All such men are.
    assert "28.6 points" in printed.stderr
    judged = [line.split() for line in printed.stdout.splitlines() if line.endswith("judged")]
    assert "0.2857" in judged[0]
    assert "breached" in judged[0]
    assert "Gap in true positive rates, in points" in Path("log.html").read_text(encoding="utf-8")
