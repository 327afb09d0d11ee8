import json

import pytest

import rto_tf
from tests.cli.samples import write

TABLE = "measure rows.csv --group group --count applicants --yeses selected"


def test_a_published_table_is_measured_as_the_people_in_it_are(run):
    write("group,applicants,selected\nF,1200,300\nM,800,400\nX,0,0\nY,40,0\nUnknown,10,10\n")
    printed = json.loads(run(f"{TABLE} --min-ratio 0.8 --json", code=1).stdout)
    hired = [1] * 300 + [0] * 900 + [1, 0] * 400 + [0] * 40 + [1] * 10
    groups = ["F"] * 1200 + ["M"] * 800 + ["Y"] * 40 + [None] * 10
    expected = json.loads(json.dumps(rto_tf.measure(hired, {"group": groups}).to_dict()))
    for name in ("gap", "gap_bound", "ratio", "ratio_bound", "missing_rows"):
        assert printed[name] == pytest.approx(expected[name])
    assert [group["rows"] for group in printed["groups"]] == [1200, 800, 40]
    assert printed["verdict"]["status"] == "breached"


def test_a_table_in_which_nobody_is_selected_has_no_gap(run):
    write("group,applicants,selected\nF,30,0\nM,20,0\n")
    assert json.loads(run(f"{TABLE} --json").stdout)["gap"] == 0


def test_a_table_by_month_is_a_log(run):
    write(
        "month,group,applicants,selected\n2025-01-01,F,900,450\n2025-01-01,M,900,450\n"
        "2025-02-01,F,900,90\n2025-02-01,M,900,450\n"
    )
    printed = run(f"{TABLE} --time month --every month --as-of 2025-03-01 --json --html page.html")
    gaps = [period["measurement"]["gap"] for period in json.loads(printed.stdout)["periods"]]
    assert gaps == pytest.approx([0, 0.4])


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--count applicants",
        "--decision selected",
        "--count applicants --decision selected",
        "--count applicants --score selected",
    ],
)
def test_a_table_that_is_read_as_rows_of_people_points_to_the_flag_for_it(run, flags):
    write("group,applicants,selected\nF,100,30\nM,80,40\n")
    assert "--yeses selected" in run(f"measure rows.csv --group group {flags}", code=2).stderr


@pytest.mark.parametrize(
    ("row", "command", "message"),
    [
        ("M,40,80", TABLE, "line 3, column 'selected': there are 80 yeses among 40 people"),
        ("M,80,40\nTotal,185,72", TABLE, "line 4, column 'group': 'Total' looks like a row of"),
        ("M,80,40\nGesamt,180,70", TABLE, "line 4: this row is the sum of all the others"),
        ("M,80,40\nF,50,9\nF,150,39", TABLE, "line 5: this row is the sum of the other rows of"),
        ("M,80,0.5", TABLE, "line 3, column 'selected': the count is 0.5"),
        ("M,80,<5", TABLE, "line 3, column 'selected': '<5' is not a number"),
        ("M,80,40", f"{TABLE} --cutoff 3", "--cutoff does not go with --yeses"),
        ("M,80,40", TABLE.replace("--count applicants", ""), "--yeses needs --count"),
    ],
)
def test_a_table_that_cannot_be_true_is_refused(run, row, command, message):
    write(f"group,applicants,selected\nF,100,30\n{row}\n")
    assert message in run(command, code=2).stderr
