"""People: where keys repeat, every surface has the bounds of one weighted row for each person.

The repeats are uneven. If everybody had as many rows, a count of the keys would do as well.
"""

import functools
import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rto_tf
from tests.laws.people import with_uneven_repeats
from tests.laws.surfaces import (
    command,
    file_and_columns,
    flags,
    result_in_python,
    result_of_command,
)
from tests.laws.table import SEVERAL, case_of, each, without

REPEATING = [
    case_of("parity probability"),
    case_of("parity probability weights"),
    case_of("parity logit cross weights missing"),
    case_of("true_positives probability weights"),
    case_of("odds probability"),
    case_of("parity regression weights"),
    case_of("parity probability tiers weights"),
    case_of("parity multiclass"),
]
# `compare` and `apply` take a key only where there is a decision to draw.
DECIDING = without("regression", REPEATING)


@functools.cache
def rows_and_people(case):
    """Returns the rows of 7,000 people who have one and 10 who have 300, and those people."""
    return with_uneven_repeats(case.rows(7010, seed=2), np.random.default_rng(2), most=300)


def assured(case):
    """Returns options that so few people can promise, and that the base model does not meet."""
    if not case.decides:
        return {"assurance": 0.8, "epsilon": 10}
    return {"assurance": 0.8, "epsilon": 0.25 if case.has("odds") else 0.2}


@pytest.fixture
def readings(monkeypatch):
    """Goes round twice: the command reads its file whole, and then as it reads a long one."""

    def each_reading():
        yield "one batch"
        monkeypatch.setattr("rto_tf.cli.input_file.MAX_EXACT_ROWS", 3500)
        monkeypatch.setattr("rto_tf.cli.tables.column_store.BATCH_ROWS", 3500)
        yield "several batches"

    return each_reading()


@pytest.mark.parametrize("verb", ["measure", "audit", "audit_held_out"])
@each(REPEATING)
def test_a_review_bounds_the_gap_by_people(case, verb, readings):
    rows, people = rows_and_people(case)
    policy = None if verb == "measure" else case.policy
    options = {"held_out": True} if verb == "audit_held_out" else {}
    keyed = result_in_python(case, policy, rows, keys=rows.keys, **options)
    by_row = result_in_python(case, policy, rows, **options)
    assert keyed.gap_bound - keyed.gap > 2 * (by_row.gap_bound - by_row.gap)

    by_person = result_in_python(case, policy, people, **options)
    for name, group in by_person.groups.items():
        assert keyed.groups[name].effective_rows == pytest.approx(group.effective_rows)
    # A bound also widens where heavy rows have the rarer answer, and that goes by the row.
    assert keyed.gap_bound == pytest.approx(by_person.gap_bound, abs=0.005)

    for reading in readings:
        printed = json.loads(result_of_command(case, policy, rows, key="id", **options).stdout)
        assert printed["gap_bound"] == pytest.approx(keyed.gap_bound), reading


@each(DECIDING)
def test_a_comparison_bounds_the_changes_by_people(case, readings):
    rows, people = rows_and_people(case)
    old = case.fit(case.rows(), epsilon=0.1)

    def compare(part):
        given = {"keys": part.keys, "sample_weight": part.weights}
        return rto_tf.compare(old, case.policy, part.scores, part.groups, **given)

    expected = compare(people)
    assert expected.effective_rows < 300
    old.save("old.json")
    case.policy.save("new.json")
    words = ["compare", "old.json", "new.json", *file_and_columns(rows, group=[], label=[])]
    results = {"python": compare(rows).to_dict()}
    for reading in readings:
        results[reading] = json.loads(command(*words, "--key=id", "--json").stdout)
    for surface, changes in results.items():
        assert changes["effective_rows"] == pytest.approx(expected.effective_rows), surface
        assert changes["interval"] == pytest.approx(expected.interval), surface


def limit_on_decisions(case, rows):
    """Measures the policy's decisions against a limit on the gap of its criterion."""
    decisions = case.policy.decide(rows.scores, rows.groups, rows.keys)
    options = {"keys": rows.keys, "sample_weight": rows.weights}
    if case.has(SEVERAL):
        options |= {"outcome_names": ["0", "1", "2"], "ordered": case.has("tiers")}
    measurement = rto_tf.measure(decisions, rows.groups, rows.labels, **options)
    return measurement.check(max_gap=0.5, criterion=case.policy.criterion).limits["max_gap"]


@each(DECIDING)
def test_apply_bounds_the_gap_of_what_it_wrote_by_people(case, readings):
    rows, _ = rows_and_people(case)
    expected = limit_on_decisions(case, rows)
    case.policy.save("policy.json")
    words = ["apply", "policy.json", *file_and_columns(rows, group=[]), "--key=id", "-o", "out.csv"]
    for reading in readings:
        said = command(*words).stderr
        figures = re.search(r" is (\S+), with 95% bounds of (\S+) and (\S+)\. ", said).groups()
        assert list(map(float, figures)) == pytest.approx(
            [expected.estimate, expected.lower, expected.upper], rel=1e-3
        ), reading


@each(without("cross", REPEATING))
def test_assurance_leaves_a_margin_for_people(case, readings):
    rows, people = rows_and_people(case)
    new = case.new_rows()

    def answers(policy):
        return policy.predict(new.scores, new.groups)

    expected = answers(case.fit(people, **assured(case)))
    assert abs(answers(case.fit(rows, **assured(case))) - expected).mean() > 0.01

    keyed = case.fit(rows, keys=rows.keys, **assured(case))
    assert_allclose(answers(keyed), expected, atol=case.within)
    words = ["fit", *file_and_columns(rows), *flags(case.options | assured(case)), "--key=id"]
    for reading in readings:
        command(*words, "-o", "fitted.json")
        fitted = rto_tf.Policy.load("fitted.json")
        assert_allclose(answers(fitted), expected, atol=case.within, err_msg=reading)
