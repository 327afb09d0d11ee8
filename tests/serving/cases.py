"""Cases that run alike in a session, through the C API and in a real server.

Each takes a folder to write in, and `load`. That takes an export's folder, and returns a function
from the inputs of "serving_default" to its outputs, which may be flat or lists.
"""

import functools

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from tests.serving.models import (
    BY_BAND,
    BY_SEX,
    CROSSED,
    export_function,
    export_scores,
    export_sequences,
    outcome_rows,
    people,
    sequences,
    take,
)


def check_answers(outputs, policy, scores, rows, keys):
    h = policy.predict(scores, rows)
    assert_allclose(np.ravel(outputs["rto_prediction"]), h.ravel(), atol=1e-5, rtol=0)
    assert_array_equal(np.ravel(outputs["rto_decision"]), policy.decide(scores, rows, keys))


def sequence_examples(tmp_path, load):
    """The group and the key are in the context, and a request without them is still answered."""
    fair = tmp_path / "fair" / "1"
    base = export_sequences(tmp_path / "base")
    rto_tf.append_to_saved_model(base, fair, CROSSED, key_feature="id")
    rows = people(60)
    scores = 1 / (1 + np.exp(-rows["income"] - 0.1 * (np.arange(60) % 3)))
    records = np.concatenate([sequences(rows), sequences({"income": rows["income"]})])
    answer = load(fair)({"examples": records})
    outputs = {name: np.reshape(values, (2, 60)) for name, values in answer.items()}
    assert_allclose(outputs["score"], [scores, scores], atol=1e-6)
    check_answers(take(outputs, 0), CROSSED, outputs["score"][0], rows, rows["id"])
    assert_array_equal(outputs["rto_known_group"].mean(axis=1), [1, 0])
    assert_array_equal(outputs["rto_decision"][1], scores > 0.5)


def columns_for_vectors(tmp_path, load, kind):
    """A group and a key that are declared as (n,) are sent as (n, 1)."""
    options, rows = outcome_rows("tiers" if kind == "yes or no" else kind)
    if kind == "yes or no":
        options["cutoff"] = 0.5
    policy = rto_tf.fit(rows["x"], {"sex": rows["sex"]}, **options)
    fair = tmp_path / "fair" / "1"
    base = export_scores(tmp_path / "base", rows["x"])
    rto_tf.append_to_saved_model(base, fair, policy, key_feature="id")
    rows = take(rows, slice(100))
    outputs = load(fair)(rows | {"sex": rows["sex"][:, None], "id": rows["id"][:, None]})
    check_answers(outputs, policy, rows["x"], rows, rows["id"])


CASES = {
    "SequenceExamples": sequence_examples,
    **{
        f"(n, 1) for {kind}": functools.partial(columns_for_vectors, kind=kind)
        for kind in ("yes or no", "tiers", "classes of logits")
    },
}


def export_two_policies(tmp_path):
    """Returns an export with a policy on each of two scores, and {signature: id} for them."""
    base = export_function(
        tmp_path / "base", lambda x: {"a": tf.sigmoid(x), "b": tf.sigmoid(-x)}, "x"
    )
    fair = tmp_path / "fair" / "1"
    rto_tf.append_to_saved_model(base, tmp_path / "first", BY_SEX, score_output="a")
    rto_tf.append_to_saved_model(tmp_path / "first", fair, BY_BAND, score_output="b", prefix="b")
    return fair, {"rto_policy": BY_SEX.id, "b_policy": BY_BAND.id}


def check_policy_ids(metadata, ids):
    """`metadata` is a SignatureDefMap as JSON, as a server's /metadata holds it."""
    for name, policy_id in ids.items():
        assert list(metadata["signature_def"][name]["outputs"]) == [policy_id]
