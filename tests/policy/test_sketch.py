import concurrent.futures
import functools
import hashlib
import json
import pickle
import warnings

import numpy as np
import pytest

import rto_tf
from rto_tf import Sketch
from rto_tf.buckets.bends import bucket_errors
from tests.support import fuzz
from tests.support.data import ROOT
from tests.support.problems import biased_rows, group_rates, random_rows

pytestmark = pytest.mark.filterwarnings("ignore:Groups with under", "ignore:The sketch's buckets")

GOLDEN = ROOT / "tests/golden/sketch-v1.bin"
TYPES = ["probability", "logit", "margin", "regression"]


def sketch_of(scores, groups, labels=None, weights=None, score_type="probability", **layout):
    if score_type == "regression":
        layout.setdefault("score_range", (-5, 25))
    sketch = Sketch(score_type, **layout)
    sketch.update(scores, groups, labels, weights)
    return sketch


def golden_sketch():
    groups = {"sex": ["F", "F", "M", "M", None], "region": [1, 1, 2, 2, 2]}
    return sketch_of(
        [0.25, 0.75, 0.625, 0.875, 0.5], groups, [0, 1, 1, 1, 0], [1, 3, 2, 2, 8], buckets=1000
    )


@pytest.mark.parametrize("score_type", TYPES)
def test_a_fit_on_a_sketch_has_the_rates_of_a_fit_on_its_rows(score_type):
    for seed in range(9):
        scores, groups, weights = random_rows(seed, score_type, rows=3000)
        rho = ["optimal", "preserve", 0.4][seed // 3]
        sketched = rto_tf.fit_sketch(
            sketch_of(scores, groups, None, weights, score_type), epsilon=0.02, rho=rho
        )
        exact = rto_tf.fit(
            scores, groups, sample_weight=weights, score_type=score_type, epsilon=0.02, rho=rho
        )
        rates = (group_rates(p.predict(scores, groups), groups, weights) for p in (sketched, exact))
        np.testing.assert_allclose(*rates, atol=1e-3)


@pytest.mark.parametrize("score_type", TYPES)
def test_any_split_merged_in_any_order_gives_the_same_policy(score_type):
    for seed in range(24):
        scores, groups, weights = random_rows(seed, score_type, rows=2000)
        weights = np.ones(2000) if weights is None else weights
        random = np.random.default_rng(seed)
        parts = np.split(random.permutation(2000), np.sort(random.integers(0, 2000, 7)))
        sketches = [sketch_of(scores[p], groups[p], None, weights[p], score_type) for p in parts]
        while len(sketches) > 1:
            first, second = (sketches.pop(random.integers(len(sketches))) for _ in range(2))
            sketches.append(first.merge(second))
        fit = functools.partial(
            rto_tf.fit_sketch,
            epsilon=0.05 * (seed % 2),
            rho=["optimal", "preserve", 0.5, "optimal"][seed % 4],
        )
        whole = fit(sketch_of(scores, groups, None, weights, score_type))
        assert dict(fit(sketches[0]).thresholds) == pytest.approx(
            dict(whole.thresholds), rel=0, abs=1e-9
        )


def test_merging_changes_neither_sketch_and_matches_features_by_name():
    first = sketch_of([0.2, 0.9], {"x": ["a", "b"], "y": [1, 2]})
    second = sketch_of([0.4], {"y": [1], "x": ["a"]})
    before = first.to_bytes(), second.to_bytes()
    merged = first.merge(second)
    assert (
        merged.to_bytes()
        == sketch_of([0.2, 0.9, 0.4], {"x": list("aba"), "y": [1, 2, 1]}).to_bytes()
    )
    merged.update([0.5], {"x": ["c"], "y": [3]})
    assert (first.to_bytes(), second.to_bytes()) == before
    assert list(rto_tf.fit_sketch(first, group_features=["y", "x"]).thresholds) == [
        ("1", "a"),
        ("2", "b"),
    ]


def test_storage_grows_with_the_buckets_in_use():
    assert (
        len(
            sketch_of(
                np.resize([0.1, 0.9], 100_000), np.arange(100_000) % 3, buckets=10**6
            ).to_bytes()
        )
        < 1000
    )


def test_ties_at_the_cutoff_stay_below_it():
    scores = np.full(30_000, 0.3)
    groups = np.arange(30_000) % 2
    policy = rto_tf.Policy(thresholds={"0": 0.0, "1": 0.0}, cutoff=0.3)
    for weight in (0.1, 0.7, 1.3):
        result = rto_tf.audit_sketch(
            policy, sketch_of(scores, groups, None, np.full(30_000, weight))
        )
        assert result.groups["0"].rate_before == 0


@pytest.mark.parametrize("score_type", ["probability", "margin", "regression", "logit"])
def test_coarseness_bounds_the_true_error_of_a_rate(score_type):
    errors = []
    for seed in range(30):
        scores, groups, weights = random_rows(seed, score_type, rows=400)
        layout = {
            "buckets": 7,
            **({"score_range": (-1, 2)} if score_type in ("logit", "regression") else {}),
        }
        sketch = sketch_of(scores, groups, None, weights, score_type, **layout)
        policy = rto_tf.fit_sketch(
            sketch, **({"output_range": (0, 9)} if score_type == "regression" else {})
        )
        claimed = [result.rate for result in rto_tf.audit_sketch(policy, sketch).groups.values()]
        errors.append(abs(group_rates(policy.predict(scores, groups), groups, weights) - claimed))
        buckets = sketch.as_sample(policy.options.outcome)
        allowed = buckets.group_means(bucket_errors(policy.rule, buckets))
        assert (errors[-1] <= allowed + 1e-9).all(), seed
    assert np.concatenate(errors).max() > 0.01


def test_only_coarse_buckets_are_warned_of():
    scores, groups, _ = biased_rows()
    with pytest.warns(UserWarning, match="more `buckets`"):
        rto_tf.fit_sketch(sketch_of(scores, groups, buckets=10))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        rto_tf.fit_sketch(sketch_of(scores, groups))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Sketch("regression"), "`score_range` is needed"),
        (lambda: Sketch(score_range=(0, 2)), "`score_range` is always"),
        (lambda: Sketch(buckets=0), "`buckets` must be a whole number"),
        (lambda: Sketch().merge(Sketch(buckets=5)), "does not add to"),
        (lambda: Sketch().merge("sketch.bin"), "`other` must be an rto_tf.Sketch"),
        (
            lambda: sketch_of([0.1], {"x": [1]}).merge(sketch_of([0.1], {"y": [1]})),
            "same `group_features`",
        ),
        (lambda: sketch_of([0.1], [1], [1]).update([0.1], [1]), "some without"),
        (lambda: rto_tf.fit_sketch(Sketch()), "empty"),
        (lambda: rto_tf.fit_sketch(golden_sketch(), score_type="logit"), "same score_type"),
        (lambda: rto_tf.fit_sketch(sketch_of(np.zeros(1500), np.arange(1500))), "row ids"),
    ],
)
def test_bad_input_is_refused(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_refused_rows_leave_the_sketch_as_it_was():
    sketch = sketch_of([0.1], ["a"])
    before = sketch.to_bytes()
    with pytest.raises(ValueError, match="`scores`"):
        sketch.update([0.2, 1.5], ["b", "c"])
    assert sketch.to_bytes() == before


def test_the_golden_file_opens_whole():
    sketch = Sketch.load(GOLDEN)
    scale = rto_tf.Policy(thresholds={"a": 0}).options.outcome
    ours, theirs = (each.as_sample(scale) for each in (sketch, golden_sketch()))
    for name in ("scores", "codes", "weights", "labels", "groups", "rows", "effective_rows"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    policy = rto_tf.Policy(thresholds={("F", "1"): 0.0}, group_features=("sex", "region"))
    result = rto_tf.audit_sketch(policy, sketch)
    assert (result.gap, result.accuracy, result.missing_share) == (0.25, 1, 0.5)
    assert (result.groups["F", "1"].rows, result.groups["F", "1"].effective_rows) == (
        2,
        pytest.approx(1.6),
    )


@pytest.mark.parametrize("sketch", [Sketch("logit"), golden_sketch()])
def test_a_sketch_survives_a_file_and_a_pickle(sketch, tmp_path):
    sketch.save(tmp_path / "sketch")
    assert Sketch.load(tmp_path / "sketch").to_bytes() == sketch.to_bytes()
    assert pickle.loads(pickle.dumps(sketch)).to_bytes() == sketch.to_bytes()


@fuzz.capped()
def test_damaged_bytes_are_refused():
    content = GOLDEN.read_bytes()
    for damaged in set(fuzz.damaged_bytes(content, 2000)) - {content}:
        with pytest.raises(ValueError, match=r"^The sketch (is damaged|has format version)"):
            Sketch.from_bytes(damaged)


@pytest.mark.filterwarnings("ignore:The fit left out")
@fuzz.capped()
def test_a_wrong_header_under_a_right_checksum_is_refused_or_usable():
    line, _, arrays = GOLDEN.read_bytes()[:-32].partition(b"\n")
    refused = 0
    for header in fuzz.damaged_json(json.loads(line)):
        body = json.dumps(header).encode() + b"\n" + arrays
        try:
            sketch = Sketch.from_bytes(body + hashlib.sha256(body).digest())
        except ValueError:
            refused += 1
        else:
            policy = rto_tf.Policy.from_json(rto_tf.fit_sketch(sketch).to_json())
            assert len(policy.thresholds) == 2
    assert refused > 200


def test_small_updates_that_wait_to_be_added_all_count_and_are_checked_at_once():
    random = np.random.default_rng(0)
    scores = random.integers(0, 1024, 5000) / 1024
    groups = random.choice(["a", "b", None], 5000)
    whole = Sketch()
    pieces = Sketch()
    whole.update(scores, groups)
    for rows in np.split(np.arange(5000), range(3000, 5000, 40)):
        pieces.update(scores[rows], groups[rows])
    with pytest.raises(ValueError, match="some without"):
        pieces.update([0.5], ["a"], [1])
    assert pieces.to_bytes() == whole.to_bytes()


def test_four_threads_that_update_and_read_one_sketch_lose_no_row():
    scores, groups, _ = biased_rows(2000)
    sketch = Sketch()

    def work(turn):
        sketch.update(scores, groups)
        if turn % 5 == 0:
            sketch.to_bytes()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(200)))
    assert sum(rto_tf.fit_sketch(sketch).fitted_on.rows.values()) == 400_000


def test_a_stored_sketch_keeps_its_missing_values_and_adds_to_a_new_one():
    stored = Sketch.load(GOLDEN)
    new = Sketch(stored.score_type, stored.score_range, stored.buckets)
    assert (stored.missing_values, new.missing_values) == (("unknown", "?"), None)
    assert new.merge(stored).to_bytes() == stored.merge(new).to_bytes() == stored.to_bytes()
