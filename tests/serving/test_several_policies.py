"""Several policies on one model, each on its own output or column."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import rto_tf
from rto_tf.cli.main import main
from rto_tf.serving.session import Session
from tests.serving.models import BY_SEX, export_function, people

pytestmark = pytest.mark.slow
OTHER = BY_SEX.replace(thresholds={"F": 0.3, "M": -0.1}, decision_seed=1)
ROWS = people(300)
X = np.random.default_rng(0).normal(size=(300, 3)).astype("float32")
SCORES = tf.sigmoid(X).numpy()
REQUEST = {"x": X, "sex": ROWS["sex"], "id": ROWS["id"]}
ATTACHED = {"first": (BY_SEX, 0), "last": (OTHER, 2)}


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds "base", with three sigmoids; "first", with one policy; and "last", with both."""
    folder = tmp_path_factory.mktemp("several")
    spec = tf.TensorSpec([None, 3], name="x")
    source = export_function(folder / "base", lambda x: {"labels": tf.sigmoid(x)}, spec)
    for prefix, (policy, column) in ATTACHED.items():
        policy.save(folder / "policy.json")
        flags = ["--key", "id", "--score-column", column, "--prefix", prefix, "-o", folder / prefix]
        assert command("export", folder / "policy.json", source, *flags).exit_code == 0
        source = folder / prefix
    return folder


def assert_both_are_served(outputs):
    for prefix, (policy, column) in ATTACHED.items():
        rows = SCORES[:, column], ROWS
        assert_allclose(outputs[f"{prefix}_prediction"].ravel(), policy.predict(*rows), atol=1e-6)
        assert_array_equal(outputs[f"{prefix}_decision"].ravel(), policy.decide(*rows, ROWS["id"]))


def test_each_column_is_served_by_its_own_policy(folder):
    with Session(folder / "last") as session:
        outputs = session.run(REQUEST)
    assert_allclose(outputs["labels"], SCORES, atol=1e-7)
    assert_both_are_served(outputs)


def test_keras_serves_them_alike(tmp_path):
    x = keras.Input((3,), name="x")
    fair = keras.Model(x, keras.layers.Activation("sigmoid")(x))
    for prefix, (policy, column) in ATTACHED.items():
        layer = rto_tf.RTOLayer.from_policy(policy)
        fair = rto_tf.append_to_model(fair, layer, None, "id", score_column=column, prefix=prefix)
    fair.save(tmp_path / "fair.keras")
    assert_both_are_served(keras.saving.load_model(tmp_path / "fair.keras").predict(REQUEST))
    fair.export(tmp_path / "fair")
    with Session(tmp_path / "fair") as session:
        assert_both_are_served(session.run(REQUEST))
    assert rto_tf.Policy.load(tmp_path / "fair", prefix="last") == OTHER


def test_replacing_one_column_leaves_the_others(folder, fair):
    with pytest.warns(rto_tf.RTOWarning, match="new inputs"):
        rto_tf.append_to_saved_model(
            folder / "base", fair, BY_SEX, key_feature="id", score_column=1, mode="replace"
        )
    with Session(fair) as session:
        labels = session.run(REQUEST)["labels"]
    assert_allclose(labels[:, ::2], SCORES[:, ::2], atol=1e-7)
    assert_array_equal(labels[:, 1], BY_SEX.decide(SCORES[:, 1], ROWS, ROWS["id"]))


def test_each_policy_is_loaded_and_shown_by_its_prefix(folder):
    assert rto_tf.Policy.load(folder / "first") == BY_SEX
    assert rto_tf.Policy.load(folder / "last", prefix="last") == OTHER
    with pytest.raises(ValueError, match=r"prefixes: 'first', 'last'\. `prefix` must name one"):
        rto_tf.Policy.load(folder / "last")
    printed = command("show", folder / "last").stdout
    assert f"Prefix first, on column 0 of the output 'labels':\n{BY_SEX}" in printed
    assert f"Prefix last, on column 2 of the output 'labels':\n{OTHER}" in printed
    assert command("show", folder / "last", "--prefix", "last", "--json").stdout == OTHER.to_json()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"score_column": 0, "prefix": "again"}, "second one on the same score"),
        ({"score_column": 1, "prefix": "first"}, "pass another `prefix`"),
        ({"score_column": 3}, r"`score_column` is 3, but the output has shape \(None, 3\)"),
        ({}, "pick one column of a wider one with `score_column`"),
        ({"score_column": 1, "prefix": "../up"}, "`prefix` must be"),
    ],
)
def test_a_score_or_a_prefix_that_cannot_be_used_is_refused(folder, fair, arguments, message):
    with pytest.raises(ValueError, match=message):
        rto_tf.append_to_saved_model(folder / "first", fair, OTHER, **arguments)
    assert not fair.exists()


def test_two_policies_that_share_their_draws_are_warned_of(folder, fair):
    with pytest.warns(rto_tf.RTOWarning, match="the same people are unlucky in both"):
        rto_tf.append_to_saved_model(
            folder / "first", fair, BY_SEX, key_feature="id", score_column=1
        )
