"""Rows that come in batches give the result of all rows at once, in bounded memory."""

import numpy as np
import pytest

import rto_tf
from rto_tf.buckets import cells, summary
from rto_tf.fitting import fit_sample
from rto_tf.policy.options import Options
from rto_tf.review.audit import AuditAccumulator
from tests.support.problems import claims, fraud, group_rates, random_rows
from tests.support.rows import rows_of, sample_to_fit

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

TYPES = ["probability", "logit", "margin", "regression"]


@pytest.fixture(autouse=True)
def few_cells(monkeypatch):
    monkeypatch.setattr(summary, "CELLS", 1000)
    monkeypatch.setattr(cells, "_WAITING_ROWS", 3000)


def reader(options, scores, groups, labels=None, weights=None):
    columns = scores, groups, labels, weights
    return [
        rows_of(options, *(None if column is None else column[rows] for column in columns))
        for rows in np.array_split(np.arange(len(scores)), 9)
    ]


def audit_of(policy, batches):
    """Adds every other batch to each of two accumulators, and merges those."""
    halves = [AuditAccumulator(policy, lambda: batches) for _ in range(2)]
    for number, rows in enumerate(batches):
        halves[number % 2].add(rows)
    halves[0].merge(halves[1])
    return halves[0].result()


def is_close(from_buckets, exact):
    return (
        from_buckets is None if exact is None else from_buckets == pytest.approx(exact, 1e-7, 1e-9)
    )


def problems():
    for seed in range(24):
        scores, groups, weights = random_rows(seed, TYPES[seed % 4], 20_000)
        options = {"score_type": TYPES[seed % 4], "epsilon": 0.03 * (seed % 3)}
        options["rho"] = ["optimal", "preserve", 0.4][seed // 8]
        options["small_groups"] = "exact"
        if seed % 8 == 7:
            options["output_range"] = (-5, 20)
        order = np.argsort(groups if seed % 2 else scores, kind="stable")
        yield scores[order], groups[order], weights if weights is None else weights[order], options
    for make in (claims, fraud):
        scores, groups, options = make(50_000)
        yield scores, groups, None, options | {"rho": "optimal"}


def test_a_fit_predicts_as_the_fit_on_all_rows():
    for case, (scores, groups, weights, given) in enumerate(problems()):
        options = Options(**given)
        sample = sample_to_fit(reader(options, scores, groups, None, weights), options)
        exact = rto_tf.fit(scores, groups, sample_weight=weights, **given)
        from_buckets, best = (
            p.predict(scores, groups) for p in (fit_sample(sample, options), exact)
        )
        kept = slice(None) if weights is None else weights > 0
        np.testing.assert_allclose(from_buckets[kept], best[kept], 1e-7, 1e-6, err_msg=str(case))
        assert np.ptp(group_rates(from_buckets, groups, weights)) <= options.epsilon + 1e-7
        assert len(sample.scores) < 5000


def test_an_audit_has_the_figures_of_the_audit_of_all_rows():
    for case, (scores, groups, weights, given) in enumerate(problems()):
        labels = np.random.default_rng(case).integers(0, 2, len(scores))
        policy = rto_tf.fit(scores, groups, sample_weight=weights, **given)
        batches = reader(policy.options, scores, groups, labels, weights)
        from_buckets = audit_of(policy, batches)
        exact = rto_tf.audit(policy, scores, groups, labels, sample_weight=weights)
        for name in ("gap", "gap_before", "accuracy", "accuracy_before", "error_before"):
            assert is_close(getattr(from_buckets, name), getattr(exact, name)), (case, name)
        # The spread inside a regression's buckets is bounded, not known.
        bound = from_buckets.gap_bound or 0
        exact_bound = exact.gap_bound or 0
        assert exact_bound - 1e-9 <= bound <= exact_bound * 1.01, case
        for group, figures in exact.groups.items():
            for name in ("rows", "effective_rows", "randomised", "lost", "true_positive_rate"):
                ours = getattr(from_buckets.groups[group], name)
                assert is_close(ours, getattr(figures, name)), (case, name)


def test_rows_without_a_group_or_a_weight_are_counted_over_all_batches():
    scores = np.linspace(0, 1, 900)
    weights = np.resize([1.0, 1.0, 1.0, 0.0], 900)
    groups = np.resize(np.array(["a", "b", None, "c"]), 900)
    sample = sample_to_fit(reader(Options(), scores, groups, None, weights), Options())
    assert (sample.groups, sample.weightless, sample.missing_rows) == (("a", "b"), ("c",), 225)
