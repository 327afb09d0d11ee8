"""Each option gives one answer in NumPy, from a sketch, in Keras and in every kind of export."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from rto_tf.serving.session import Session
from tests.layers.models import passing_through
from tests.serving.models import export_function

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:(`groups` is missing|On trial requests|Signature)"),
]

POINTS = {"score_type": "points", "score_range": (300, 850), "cutoff": 600}
BANDS, MERGE = {"age": [25, 45.7]}, {"race": {"c": "b"}}
# Each case has its group features and its options.
CASES = {
    "points": (["sex"], POINTS),
    "low is favourable": (["sex"], {"favourable": "low", "min_ratio": 0.8}),
    "a low cutoff": (["sex"], {"cutoff": 0.08}),
    "bands": (["age"], {"regroup": BANDS}),
    "merges": (["race"], {"regroup": MERGE}),
    "true positives": (["sex"], {"criterion": "true_positive_rate_parity"}),
    "false positives": (["sex"], {"criterion": "false_positive_rate_parity"}),
    "equalized odds": (["race"], {"criterion": "equalized_odds"}),
    "distributions": (["sex"], {"criterion": "distribution_parity", "score_type": "regression"}),
    "level up": (["sex"], {"level_up": True}),
    "all at once": (
        ["age", "race"],
        {**POINTS, "favourable": "low", "regroup": BANDS | MERGE, "within": ["age"]},
    ),
}


def people(count, seed, options):
    random = np.random.default_rng(seed)
    rows = {
        "sex": random.choice(["F", "M"], count).astype(object),
        "race": random.choice(list("abc"), count).astype(object),
        "age": random.choice([18.5, 24.99, 25, 45.69, 45.7, 80], count).astype("float32"),
    }
    lift = (rows["sex"] == "M") + (rows["race"] == "a") * 0.7 + rows["age"] / 80
    chances = random.beta(1 + lift, 3)
    scores = 300 + 550 * chances if "score_range" in options else chances
    rows |= {"x": scores.astype("float32")[:, None], "id": np.arange(count).astype(str)}
    return rows, 1 * (random.random(count) < chances)


@pytest.mark.parametrize(("features", "options"), CASES.values(), ids=list(CASES))
def test_every_surface_gives_the_answer_of_numpy(features, options, tmp_path):
    options = {"epsilon": 0.01, **options}
    rows, labels = people(6000, 0, options)
    groups = {name: rows[name] for name in features}
    expected = rto_tf.fit(rows["x"], groups, labels=labels, **options)

    layout = {n: options[n] for n in ("score_type", "score_range", "regroup") if n in options}
    sketch = rto_tf.Sketch(**{"score_range": (0, 1), **layout})
    sketch.update(rows["x"], groups, labels)
    layer, key = rto_tf.RTOLayer(**options), "id" if expected.options.scale.decides else None
    fair = rto_tf.append_to_model(passing_through(), layer, features, key)
    fair.fit({"x": rows["x"], **groups}, labels, batch_size=2000, verbose=0)
    policy, h = layer.to_policy(), expected.predict(rows["x"], groups)
    for other in (policy, rto_tf.fit_sketch(sketch, **options)):
        assert abs(other.predict(rows["x"], groups) - h).mean() < 2e-3

    new = people(500, 1, options)[0]
    new["sex"][0], new["race"][0], new["age"][0] = "", "unseen", np.nan
    request = {name: new[name] for name in ("x", key, *features) if name}
    fair.save(tmp_path / "fair.keras")
    answers = [keras.saving.load_model(tmp_path / "fair.keras").predict(request, verbose=0)]
    fair.export(tmp_path / "exported")
    base = export_function(
        tmp_path / "base", lambda x: {"y": x}, tf.TensorSpec([None, 1], name="x")
    )
    for mode in ("add", "replace"):
        rto_tf.append_to_saved_model(base, tmp_path / mode, policy, key_feature=key, mode=mode)
    for name in ("exported", "add", "replace"):
        assert rto_tf.Policy.load(tmp_path / name) == policy
        with Session(tmp_path / name) as session:
            wanted = session.signatures["serving_default"].inputs
            answers.append(session.run({name: request[name] for name in wanted}))

    replaced, h = answers.pop()["y"][:, 0], policy.predict(new["x"], new)
    for outputs in answers:
        assert_allclose(outputs["rto_prediction"][:, 0], h, atol=1e-9)
        assert_array_equal(outputs["rto_known_group"][:, 0], np.arange(500) > 0)
        if key:
            assert_array_equal(
                outputs["rto_decision"][:, 0], policy.decide(new["x"], new, new[key])
            )
    if key:
        assert_array_equal(replaced > policy.cutoff, answers[0]["rto_decision"][:, 0])
    else:
        assert_allclose(replaced, h, atol=1e-6)
