"""The benchmarks that need no peer still run. Nothing here is timed."""

import sys

import pytest

from tests.support import docs
from tests.support.data import ROOT, data_path


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_a_small_run_prints_tables_with_the_pages_columns():
    command = [sys.executable, "-m", "benchmarks", "memory", "shuffle", "--scale", "0.001"]
    printed = docs.run(command, ROOT).splitlines()
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8").splitlines()
    headers = [printed[at + 2] for at, line in enumerate(printed) if line.startswith("###")]
    assert [header in page for header in headers[:2]] == [True, True]
    assert sum(line.endswith(" MB |") for line in printed) == 13


@pytest.mark.slow
def test_without_score_files_the_quality_tables_get_scores_from_adult(tmp_path):
    for name in ("adult.data.gz", "adult.test.gz"):
        (tmp_path / name).symlink_to(data_path(name))
    code = "from benchmarks import cases; print(cases.coverage())"
    printed = docs.run(["env", f"RTO_TF_DATA={tmp_path}", sys.executable, "-c", code], ROOT)
    assert "trained here on Adult" in printed
    assert "adult_rf, sex × race; adult_hours_hgb, sex." in printed
