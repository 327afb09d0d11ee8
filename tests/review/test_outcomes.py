"""Tiers and classes: measured, audited, judged and compared."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import rto_tf
from rto_tf.policy.options import Options
from rto_tf.review.measure import MeasureAccumulator
from rto_tf.review.measure_input import MeasureJob, settings_for

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

NAMES = ["decline", "review", "approve"]
TIERS = {"cutoff": [0.4, 0.6], "outcome_names": NAMES}
CLASSES = {"score_type": "multiclass", "outcome_names": NAMES}
both_kinds = pytest.mark.parametrize("options", [TIERS, CLASSES], ids=["tiers", "classes"])


def people(options, rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    codes = rng.integers(3, size=rows)
    groups = np.array(["a", "b", "c"])[codes]
    if "cutoff" in options:
        scores = rng.beta(2 + codes / 2, 2.5)
        return scores, groups, 1 * (rng.random(rows) < scores)
    p = rng.gamma(1 + 0.5 * np.eye(3)[codes])
    p /= p.sum(axis=1, keepdims=True)
    return p, groups, (p.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)


def base_of(scores):
    return scores.argmax(axis=1) if scores.ndim == 2 else 1 * (scores > 0.4) + (scores > 0.6)


def test_predicted_classes_have_the_figures_of_pandas_and_sklearn_however_they_are_given():
    p, groups, labels = people(CLASSES)
    base, weights = base_of(p), np.random.default_rng(1).random(len(p))
    shares = pd.crosstab(groups, base, weights, aggfunc="sum", normalize="index")
    texts = np.array(NAMES)
    for outcomes, truth, options in [
        (p, labels, {"score_type": "multiclass"}),
        (np.log(p), labels, {"score_type": "multiclass_logit"}),
        (np.eye(3)[base].tolist(), labels, {}),
        (base, labels, {"score_type": "multiclass"}),
        (texts[base], texts[labels], {"outcome_names": NAMES}),
    ]:
        found = rto_tf.measure(outcomes, groups, truth, sample_weight=weights, **options)
        assert found.to_frame().filter(like="share_").values == pytest.approx(shares.values)
        assert found.gap == pytest.approx((shares.max() - shares.min()).max())
        accuracy = metrics.accuracy_score(labels, base, sample_weight=weights)
        assert (found.accuracy, found.rate, found.ratio) == (pytest.approx(accuracy), None, None)
        own = groups == "b"
        recall = metrics.recall_score(labels, base, average=None, sample_weight=weights * own)
        assert [c.groups["b"].true_positive_rate for c in found.classes] == pytest.approx(recall)
    assert found.classes["review"] is found.classes[1]


def test_each_class_and_each_cutoff_is_a_yes_or_no_with_its_part_of_the_chance_to_miss():
    scores, groups, labels = people(TIERS)
    found = rto_tf.measure(scores, groups, labels, reference="b", favourable="low", **TIERS)
    settings = {"reference": "b", "favourable": "low"}
    cuts = [rto_tf.measure(scores, groups, labels, cutoff=c, **settings) for c in (0.4, 0.6)]
    for name, join in {
        "gap": max,
        "gap_bound": max,
        "ratio_bound": min,
        "accuracy": np.mean,
    }.items():
        assert getattr(found, name) == pytest.approx(join([getattr(c, name) for c in cuts]))
    alone = rto_tf.measure(base_of(scores) == 1, groups, reference="b", confidence=1 - 0.05 / 3)
    # Every class must pass, so the bound of each has the whole chance to miss.
    whole_chance = rto_tf.measure(base_of(scores) == 1, groups, reference="b")
    assert found.classes[1].gap_bound == pytest.approx(whole_chance.gap_bound)
    assert found.classes[1].groups["a"].interval == pytest.approx(alone.groups["a"].interval)
    limit = found.check(min_ratio=0.8).limits["min_ratio"]
    assert (limit.estimate, found.reference) == (min(c.ratio for c in cuts), "b")


def test_one_cutoff_and_two_classes_are_audited_as_a_yes_or_no():
    scores, groups, labels = people(TIERS)
    labels = np.where(np.arange(3000) % 7 < 3 * (scores < 0.5), np.nan, labels)

    def figures(scores, **options):
        policy = rto_tf.fit(scores[:1500], groups[:1500], epsilon=0.02, **options)
        audit = rto_tf.audit(policy, scores[1500:], groups[1500:], labels[1500:], held_out=True)
        limits = audit.check(max_gap=0.05, max_accuracy_drop=0.02).limits.values()
        changed = [own.changed for own in audit.groups.values()]
        return [*(x for one in limits for x in (one.estimate, one.lower, one.upper)), *changed]

    expected = pytest.approx(figures(scores), abs=1e-4)
    assert figures(scores, cutoff=[0.5]) == expected
    assert figures(np.c_[1 - scores, scores], score_type="multiclass") == expected


@both_kinds
def test_an_audit_has_the_shares_and_the_moves_of_the_policys_chances(options):
    scores, groups, labels = people(options)
    policy = rto_tf.fit(scores, groups, epsilon=0.02, **options)
    other = {"half": np.arange(3000) % 2}
    audit = rto_tf.audit(policy, scores, groups, labels, by=other)
    h, base = policy.predict(scores, groups), base_of(scores)
    assert (audit.gap_before, audit.gap) == pytest.approx((policy.fitted_on.gap_before, 0.02), 1e-4)
    for group, own in audit.groups.items():
        rows = groups == group
        assert list(own.shares.values()) == pytest.approx(h[rows].mean(axis=0))
        moves = np.eye(3)[base[rows]].T @ h[rows] / rows.sum() * (1 - np.eye(3))
        found = [[own.moves.get(a, {}).get(b, 0) for b in NAMES] for a in NAMES]
        assert np.array(found) == pytest.approx(moves)
        assert own.changed == pytest.approx(moves.sum())
        assert own.gained == (pytest.approx(np.triu(moves).sum()) if options is TIERS else None)
    assert audit.after.classes[2].by["half"].groups["1"].rate == pytest.approx(h[1::2, 2].mean())
    assert (
        json.loads(json.dumps(audit.to_dict(), allow_nan=False))["after"]["outcome_names"] == NAMES
    )
    assert {"share_review", "share_review_before"} < set(audit.to_frame())
    assert max(map(len, str(audit).splitlines())) <= 100
    with pytest.raises(ValueError, match="not held out"):
        rto_tf.audit(policy, scores, groups, held_out=True)


@both_kinds
def test_counts_keys_strata_and_batches_work_as_for_two_outcomes(options):
    scores, groups, labels = people(options, 600)
    crossed, twice = {"g": groups, "h": np.arange(600) % 2}, np.arange(1200) // 2
    repeated = scores[twice], {n: c[twice] for n, c in crossed.items()}, labels[twice]

    def figures(found):
        return pytest.approx([found.gap, found.gap_bound, found.accuracy, found.by["g"].gap_bound])

    def measured(*rows, **more):
        return rto_tf.measure(*rows, **options, **more)

    once = measured(scores, crossed, labels)
    assert figures(measured(*repeated, keys=twice)) == figures(once).expected
    counted = measured(scores, crossed, labels, counts=[2] * 600)
    assert figures(counted) == figures(measured(*repeated)).expected
    halves = [measured(scores[k::2], groups[k::2]).gap for k in (0, 1)]
    assert measured(scores, crossed, within=["h"]).gap == pytest.approx(max(halves))
    checked = Options(**options)
    job = MeasureJob(checked, settings_for(checked, True, 0.95, 0), True, in_batches=True)
    total = MeasureAccumulator(job)
    for rows in np.split(np.argsort(groups), [150]):
        part = MeasureAccumulator(job)
        columns = {name: column[rows] for name, column in crossed.items()}
        part.add(job.read(scores[rows], columns, labels=labels[rows]))
        total.merge(part)
    assert figures(total.result()) == figures(once).expected


def test_labels_that_are_scarcer_in_one_class_are_allowed_for():
    predicted = np.repeat([0, 0, 1, 1, 2, 2], 100).tolist() * 2
    labels = np.array(np.repeat([0, 0, 1, 0, 2, 1], 100).tolist() * 2, dtype=float)
    groups, options = ["a"] * 600 + ["b"] * 600, {"score_type": "multiclass"}
    whole = rto_tf.measure(predicted, groups, labels, **options)
    labels[(np.array(predicted) == 1) & (np.arange(1200) % 4 > 0)] = np.nan
    found = rto_tf.measure(predicted, groups, labels, **options)
    assert found.accuracy == pytest.approx(whole.accuracy)
    assert found.classes[0].groups["a"].true_positive_rate == pytest.approx(2 / 3)
    labels[np.array(predicted) == 1] = np.nan
    assert (
        "in class 1 has a label"
        in rto_tf.measure(predicted, groups, labels, **options).reasons["accuracy"]
    )


def test_an_unused_class_is_fine_but_one_answer_and_missing_groups_meet_no_limit():
    groups, options = ["a", "b"] * 3000, {"outcome_names": NAMES}
    assert rto_tf.measure([0, 0, 2, 2] * 1500, groups, **options).check(max_gap=0.06)
    assert rto_tf.measure([2] * 6000, groups, **options).check(max_gap=0.06).status == "undecided"
    blanked = rto_tf.measure([0, 0, 2, 2] * 1500, [None] * 600 + groups[600:], **options)
    assert blanked.check(max_gap=0.06).status == "undecided"
    emptying = rto_tf.Policy(thresholds={"a": [0, 2, 0], "b": [0, 2, 0]}, **CLASSES)
    verdict = rto_tf.audit(emptying, people(CLASSES, 6000)[0], groups).check(max_gap=0.2)
    assert (verdict.status, "answers of review" in str(verdict)) == ("undecided", True)


@both_kinds
def test_the_rows_that_a_limit_needs_settle_it(options):
    scores, groups, _ = people(options, 300)
    found = rto_tf.measure(scores, groups, **options)
    limit = {"max_gap": found.gap + 0.03}
    times = found.check(**limit).limits["max_gap"].rows_needed / 300
    for count, status in ((int(times) + 1, "met"), (int(0.9 * times), "undecided")):
        more = rto_tf.measure(scores, groups, counts=[count] * 300, **options)
        assert more.check(**limit).status == status


@pytest.mark.parametrize("favourable", ["high", "low", None])
@pytest.mark.parametrize("seed", [0, 1])
def test_changes_are_those_of_the_keyed_decisions(favourable, seed):
    options = {**TIERS, "favourable": favourable} if favourable else CLASSES
    scores, groups, _ = people(options, 20_000)
    old = rto_tf.fit(scores, groups, gamma=0.6, epsilon=0.1, **options)
    new = rto_tf.fit(scores, groups, gamma=0.3, decision_seed=seed, **options)
    keys = np.arange(20_000)
    steps = new.decide(scores, groups, keys) - old.decide(scores, groups, keys)
    steps *= -1 if favourable == "low" else 1
    counted = [
        np.mean(steps != 0),
        *([np.mean(steps > 0), np.mean(steps < 0)] if favourable else [None] * 2),
    ]
    for given, tolerance in ((keys, 1e-12), (None, 0.008)):
        found = rto_tf.compare(old, new, scores, groups, keys=given)
        assert [found.changed_share, found.gained, found.lost] == pytest.approx(
            counted, abs=tolerance
        )
        assert f"{found.changed_share:.2%}" in str(found)
    assert rto_tf.compare(old, old, scores, groups).changed_share == 0


@both_kinds
def test_a_frontier_has_the_figures_of_each_points_audit(options):
    fit, test = people(options, 1200), people(options, 1200, 1)
    for point in rto_tf.frontier(*fit, test=test, epsilons=[0, 0.1], **options).points:
        audit = rto_tf.audit(point.policy, *test, held_out=True)
        expected = audit.gap, audit.gap_bound, audit.accuracy
        assert (point.gap, point.gap_bound, point.accuracy) == pytest.approx(expected)
    found = rto_tf.frontier(*fit, folds=2, **options)
    assert found.points[0].gap < 0.05 < found.gap_before <= found.points[-1].epsilon


def test_a_sketch_of_tiers_is_audited_as_its_rows_are():
    scores, groups, labels = people(TIERS)
    policy, sketch = rto_tf.fit(scores, groups, epsilon=0.05, **TIERS), rto_tf.Sketch()
    sketch.update(scores, groups, labels)
    ours, theirs = rto_tf.audit_sketch(policy, sketch), rto_tf.audit(policy, scores, groups, labels)
    assert (ours.gap, ours.accuracy) == pytest.approx((theirs.gap, theirs.accuracy), abs=2e-3)
    assert ours.gap_bound >= theirs.gap_bound - 1e-9


@pytest.mark.parametrize("kind", ["tiers", "classes"])
def test_at_the_limit_neither_met_nor_breached_is_said_over_5_percent_of_the_time(kind):
    # Both cutoffs, and two of the classes, have a gap of exactly 0.1.
    rng, shares = np.random.default_rng(0), [[0.3, 0.3, 0.4], [0.4, 0.3, 0.3], [0.35, 0.3, 0.35]]
    outcomes, options = ([0.1, 0.5, 0.9], TIERS) if kind == "tiers" else (NAMES, CLASSES)
    said = {"max_gap": [], "min_ratio": []}
    for _ in range(100):
        counts = rng.multinomial(rng.choice([200, 5000]), shares).ravel()
        found = rto_tf.measure(outcomes * 3, np.repeat([*"abc"], 3), counts=counts, **options)
        verdict = found.check(max_gap=0.1, min_ratio=0.75 if kind == "tiers" else None)
        for name, limit in verdict.limits.items():
            said[name].append(limit.status)
    assert max(each.count(s) for each in said.values() for s in ("met", "breached")) <= 5
    large = rto_tf.measure(
        outcomes * 3, np.repeat([*"abc"], 3), counts=np.ravel(shares) * 20_000, **options
    )
    assert [large.check(max_gap=gap).status for gap in (0.07, 0.12)] == ["breached", "met"]


def test_what_cannot_apply_is_refused():
    groups, found = [*"abab"], rto_tf.measure(NAMES + NAMES[:1], [*"abab"], **CLASSES)
    tiers, plain = (rto_tf.fit(*people(TIERS)[:2], **each) for each in (TIERS, {}))
    for match, call in {
        "no order": lambda: found.check(min_ratio=0.8),
        "for a yes or no": lambda: found.check(max_gap=0.1, criterion="equalized_odds"),
        'score_type="multiclass"': lambda: rto_tf.measure([0, 1, 2, 1], groups),
        "holds 'x'": lambda: rto_tf.measure(["x", *NAMES], groups, **CLASSES),
        "`labels` holds '7'": lambda: rto_tf.measure([0, 1, 2, 1], groups, [7] * 4, **CLASSES),
        "a class in every row": lambda: rto_tf.measure([None, *NAMES], groups, **CLASSES),
        "whole numbers": lambda: rto_tf.measure([0.2, 0.3] * 2, groups, score_type="multiclass"),
        "one way": lambda: rto_tf.measure([*"xyXy"], groups, score_type="multiclass"),
        "sum to 1": lambda: rto_tf.measure(np.ones((4, 3)), groups),
        "cannot be compared": lambda: rto_tf.compare(tiers, plain, [0.5] * 4, groups),
    }.items():
        with pytest.raises(ValueError, match=match):
            call()


def test_decisions_among_tiers_are_measured_as_their_scores_are():
    names, tiers = list("DCBA"), np.tile(np.arange(4), 2).repeat([28, 28, 22, 22, 22, 22, 28, 28])
    sex, labels = np.repeat(["F", "M"], 100), tiers > 1
    expected = rto_tf.measure(tiers / 3, sex, labels, cutoff=[0.2, 0.5, 0.8])
    for decisions in (tiers, np.array(names)[tiers]):
        found = rto_tf.measure(decisions, sex, labels, outcome_names=names, ordered=True)
        assert (found.gap, found.ratio) == pytest.approx((0.12, 44 / 56))
        assert (found.accuracy, found.gap_bound) == (expected.accuracy, expected.gap_bound)
    assert "for B or higher" in str(found.check(max_gap=0.01))
    assert "no order" in rto_tf.measure(tiers, sex, outcome_names=names).check(max_gap=1).scope
    with pytest.raises(ValueError, match="If those are tiers, pass `ordered`"):
        rto_tf.measure(tiers, sex, labels, outcome_names=names)


def test_classes_that_could_be_taken_for_each_other_are_refused():
    import pandas as pd

    stars, sex = ["1", "2", "3"], ["F", "M"] * 50
    with pytest.raises(ValueError, match="Pass the names as text"):
        rto_tf.measure([1, 2] * 50, sex, outcome_names=stars)
    scores = pd.DataFrame(np.random.default_rng(0).dirichlet([1] * 3, 100), columns=stars[::-1])
    with pytest.raises(ValueError, match="Put them in one order"):
        rto_tf.fit(scores, sex, score_type="multiclass", outcome_names=stars)
