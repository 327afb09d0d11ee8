import numpy as np
import pandas as pd
import pytest

import rto_tf
from rto_tf.cli.shared_rows import _STANDARD_ERRORS, _excess_of_matches
from rto_tf.cli.tables import column_store
from tests.cli.samples import prepare, scored

AUDIT = "audit policy.json test.csv --score score --held-out --fit-rows rows.csv"
SHARED = "test.csv is not held out: it shares rows with rows.csv"


def rows_of(count, seed):
    return scored(count, ("F", "M"), seed)


@pytest.mark.parametrize(("fit", "test"), [(2000, 2000), (6000, 600), (600, 6000)])
def test_a_file_that_holds_many_rows_of_the_fit_is_not_held_out(run, monkeypatch, fit, test):
    monkeypatch.setattr(column_store, "BATCH_ROWS", 2500)
    fit_rows, _ = prepare(rows_of(fit, 0))
    copies = fit_rows.sample(min(fit, test) // 2, random_state=0)
    pd.concat([rows_of(test - len(copies), 1), copies]).to_csv("test.csv", index=False)
    assert SHARED in run(AUDIT, code=2).stderr
    rows_of(test, 1).to_csv("test.csv", index=False)
    run(AUDIT)


@pytest.mark.parametrize("written", ["%.6f", "%.3f", "%.4g"])
def test_a_rounded_copy_of_a_row_is_that_row(run, written):
    fit_rows = rows_of(2000, 0)
    fit_rows["score"] *= 1 - np.random.default_rng(0).random(2000) / 100
    prepare(fit_rows)
    mixed = pd.concat([fit_rows[:1000], rows_of(1000, 1)])
    mixed.to_csv("test.csv", index=False, float_format=written)
    assert SHARED in run(AUDIT, code=2).stderr


@pytest.mark.parametrize("scores", [10, 100, 1000])
def test_new_rows_with_few_different_scores_are_held_out(run, scores):
    fit_rows, test_rows = (
        rows_of(4000, seed).assign(score=lambda rows: (rows.score * scores).round() / scores)
        for seed in (0, 1)
    )
    prepare(fit_rows)
    test_rows.to_csv("test.csv", index=False)
    run(AUDIT)


def test_the_frontier_too_refuses_test_rows_that_are_rows_of_the_fit(run):
    fit_rows, _ = prepare(rows_of(600, 0))
    pd.concat([fit_rows[:300], rows_of(300, 1)]).to_csv("test.csv", index=False)
    command = "frontier rows.csv --score score --group group --test test.csv"
    assert SHARED in run(command, code=2).stderr


def test_shared_rows_of_classes_are_found(run):
    scores = np.random.default_rng(0).dirichlet([2, 2, 2], 900)
    rows = pd.DataFrame(scores, columns=["a", "b", "c"]).assign(group=["F", "M"] * 450)
    rto_tf.fit(scores[:600], rows[["group"]][:600], score_type="multiclass").save("policy.json")
    rows[:600].to_csv("rows.csv", index=False)
    rows[300:].to_csv("test.csv", index=False)
    command = AUDIT.replace("--score score", "--score a --score b --score c")
    assert SHARED in run(command, code=2).stderr


@pytest.mark.parametrize("cells", [20, 500, 5000])
@pytest.mark.parametrize("sizes", [(2000, 2000), (5000, 250)])
def test_files_that_are_drawn_apart_give_a_standard_normal_excess(cells, sizes):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(cells, 0.5))
    excesses = [
        _excess_of_matches(*(rng.multinomial(size, chances) for size in sizes)) for _ in range(200)
    ]
    assert abs(np.mean(excesses)) < 0.4
    assert np.std(excesses) < 1.3
    assert max(excesses) < _STANDARD_ERRORS - 2
