"""The manual's code runs, its links lead somewhere, and its tables agree with the product."""

import inspect
import re

import numpy as np
import pytest

import rto_tf
from tests.support import docs
from tests.support.data import ROOT

PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md")),
]
RUN_HERE = {
    "docs/criteria.md": "Gap under equalized odds",
    "docs/scores.md": "under 25 × South",
    "docs/sklearn.md": "always yes above",
    "docs/api.md": "-0.",
    "docs/choosing.md": "labels: rate",
    "docs/outcomes.md": "Largest gap in any class",
}
RUN_WITH_KERAS = {"README.md": "Gap: 0.1959", "docs/keras.md": "always yes above"}
RUN_ELSEWHERE = {
    "docs/beam.md": "tests/test_beam.py",
    "docs/cli.md": "tests/cli/test_main.py",
    "docs/compare.md": "tests/cli/test_compare.py",
    "docs/hiring.md": "tests/test_examples.py",
    "docs/report.md": "tests/report/test_page.py",
    "docs/review.md": "tests/test_examples.py",
    "docs/serving.md": "tests/serving/conftest.py",
    "docs/tfx.md": "tests/tfx_components/test_pipelines.py",
}


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(("page", "printed"), RUN_HERE.items())
def test_the_code_on_a_page_runs(page, printed, tmp_path):
    assert printed in docs.run_python(page, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "printed"), RUN_WITH_KERAS.items())
def test_the_keras_code_on_a_page_runs(page, printed, tmp_path):
    assert printed in docs.run_here(docs.write_script(page, tmp_path), [], tmp_path)
    if page == "README.md":
        # A reader runs it from a cold start, and may well run it twice in one folder.
        assert printed in docs.run_python(page, tmp_path)


def test_every_page_with_code_has_a_test_that_runs_it():
    with_code = {page for page in PAGES if "```" in text_of(page)}
    assert with_code == {*RUN_HERE, *RUN_WITH_KERAS, *RUN_ELSEWHERE}
    for page, test in RUN_ELSEWHERE.items():
        assert f'"{page}"' in text_of(test)


@pytest.mark.slow
def test_the_make_commands_exist_and_ci_runs_the_readmes():
    targets = {name for page in PAGES for name in re.findall(r"(?:`|\$ )make (\w+)", text_of(page))}
    assert {"demo", "pipeline", "test", "quick"} < targets
    docs.run(["make", "--dry-run", *targets], ROOT)
    assert " make test" in text_of(".ci/run")


def test_the_tests_that_ci_repeats_on_old_versions_exist():
    paths = re.findall(r"tests/[\w/.]+", text_of(".ci/run"))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text_of(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub("[^\\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    assert page == "README.md" or f"]({page})" in text_of("README.md")


def test_the_api_page_has_every_public_name_with_its_arguments():
    page = text_of("docs/api.md")
    assert [name for name in rto_tf.__all__ if not re.search(rf"`{name}\b", page)] == []
    calls = re.findall(r"^\| `(\w+)\((.*?)\)`", page, re.MULTILINE)
    functions = {name: arguments for name, arguments in calls if name in rto_tf.__all__}
    assert len(functions) == 11
    for name, arguments in functions.items():
        real = inspect.signature(getattr(rto_tf, name)).parameters
        assert set(re.findall(r"\w+", arguments)) <= set(real)


def test_the_citation_and_the_changelog_name_this_version():
    assert f"\nversion: {rto_tf.__version__}\n" in text_of("CITATION.cff")
    assert re.search(r"^## (\d.*)", text_of("CHANGELOG.md"), re.MULTILINE)[1] == rto_tf.__version__


def test_the_table_of_sampling_error_is_what_an_audit_gives():
    rows = re.findall(r"^\| ([\d,]+) \| (0\..*) \|$", text_of("docs/choosing.md"), re.MULTILINE)
    assert len(rows) == 4
    for size, cells in rows:
        for count, cell in zip((2, 10, 100), cells.split(" | "), strict=True):
            groups = np.repeat(np.arange(count), int(size.replace(",", "")))
            if len(groups) <= 10**6:
                scores = np.tile([0.2, 0.8], len(groups) // 2)
                audit = rto_tf.audit(rto_tf.fit(scores, groups), scores, groups)
                assert f"{audit.gap_bound:.3f}" == cell
