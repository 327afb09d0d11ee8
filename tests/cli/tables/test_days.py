"""A row's day is the one that the file shows, or the command asks how dates are written."""

import json
from pathlib import Path

import pandas as pd
import pytest

from rto_tf.cli.tables.column_store import ColumnStore
from rto_tf.cli.tables.columns import ColumnSpec
from rto_tf.cli.tables.opening import open_table
from rto_tf.cli.tables.workspace import workspace
from tests.cli.samples import write

pytestmark = pytest.mark.usefixtures("run")


def days(*cells, time_format=None):
    if cells:
        write("at,y\n" + "".join(f'"{cell}",a\n' for cell in cells))
    column = ColumnSpec("at", "--time", "day", time_format=time_format)
    with workspace(Path("rows.csv")) as space:
        store = ColumnStore(open_table(Path("rows.csv"), ["at", "y"], space), [column])
        return next(store.batches(""))[1][column].astype("datetime64[D]").astype(str).tolist()


def test_each_usual_way_to_write_a_time_gives_its_day():
    cells = [
        *("2026-03-31", "2026/3/31", "2026.03.31", "2026-03-31 23:59:59.5", "2026-03-31T14:05Z"),
        *("2026-03-31T01:00:00+11:00", "2026-03-31 23:00 -05:00"),
        *("2026-03-31 23:00:00 America/New_York", "2026-03-31 01:00:00"),
        *("20260331", "2026033100", "202603312359", "20260331235959", "20260331T235959Z"),
        *("31-Mar-26", "31 Mar 2026", "31 March 2026", "Mar 31, 2026", "March 31, 2026 11:00 PM"),
        *("31MAR2026:23:00:00", "Tue, 31 Mar 2026 23:00:00 -0500", "31/Mar/2026:23:00:00 -0500"),
        *("46112", "46112.96", "46112,96", "1774915200", "1774915200.5", "1774915200000"),
    ]
    assert dict(zip(cells, days(*cells), strict=True)) == dict.fromkeys(cells, "2026-03-31")


def test_a_date_with_its_year_last_keeps_its_day_under_an_offset():
    assert days("31/03/2026 23:00 -05:00", "01/04/2026 01:00 +11:00") == [
        "2026-03-31",
        "2026-04-01",
    ]


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("31/03/26 23:00 -05:00", "%d/%m/%y %H:%M %z"),
        ("31/03/26 23:00 -05:00", "%d/%m/%y"),
        ("31/03/26 11:00 PM America/New_York", "%d/%m/%y %I:%M %p %Z"),
        ("Tue Mar 31 01:00:00 +1100 2026", "%a %b %d %H:%M:%S %z %Y"),
        ("2026033100", "%Y%m%d%H"),
    ],
)
def test_a_given_format_keeps_the_day_too(cell, time_format):
    assert days(cell, time_format=time_format) == ["2026-03-31"]


@pytest.mark.parametrize(
    "cell",
    ["2026013200", "3103202600", "2026-02-30", "2026", "20543", "260331", "26-03-31", "Mar 26"],
)
def test_what_could_be_misread_asks_for_a_format(cell):
    with pytest.raises(ValueError, match=r"line 2, .* is not a date .*time_format"):
        days(cell)


@pytest.mark.parametrize("zone", ["+11:00", "-09:30", "Australia/Sydney", "UTC", None])
def test_a_parquet_time_falls_on_its_day_in_its_own_zone(zone):
    times = pd.to_datetime(["2026-03-31 00:10", "2026-03-31 23:50"]).tz_localize(zone)
    pd.DataFrame({"at": times, "y": "a"}).to_parquet("rows.csv")
    assert days() == ["2026-03-31"] * 2


def test_a_log_kept_at_an_offset_is_judged_on_its_own_last_month(run):
    lines = (
        f"{day:%Y-%m-%d}T09:00+11:00,{sex},{int(i < 5 - 4 * (sex == 'F' and day.month == 3))}\n"
        for day in pd.date_range("2026-02-01", "2026-03-31")
        for sex in "FM"
        for i in range(10)
    )
    write("at,sex,yes\n" + "".join(lines))
    watch = "--time at --every month --as-of 2026-04-01 --max-gap 0.2 --json"
    printed = json.loads(run(f"measure rows.csv --decision yes --group sex {watch}", code=1).stdout)
    assert [p["measurement"]["gap"] for p in printed["periods"]] == pytest.approx([0, 0.4])
    assert printed["verdict"]["status"] == "breached"
