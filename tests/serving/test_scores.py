import pytest
import tensorflow as tf

from rto_tf.policy.policy import Policy
from rto_tf.serving.append import append_to_saved_model
from rto_tf.serving.session import Session
from tests.serving.models import BY_SEX, export_function

ROW = {"x": [0.3], "sex": ["F"]}


def wide(x, columns):
    return tf.stack([x] * columns, axis=1)


def test_the_only_candidate_is_found_among_other_outputs(tmp_path, fair):
    def function(x):
        others = {"embedding": wide(x, 3), "label": tf.cast(x, tf.int64), "loss": tf.reduce_sum(x)}
        others["ragged"] = tf.RaggedTensor.from_row_lengths(x, [tf.size(x)])
        return {"p": tf.sigmoid(x), "prior": tf.constant([0.2, 0.8]), **others}

    append_to_saved_model(export_function(tmp_path / "base", function, "x"), fair, BY_SEX)
    with Session(fair) as session:
        answer = session.run(ROW)
    assert answer["rto_prediction"] == pytest.approx(BY_SEX.predict(answer["p"], ["F"]))


def test_several_candidates_are_listed_and_one_can_be_named_for_each_signature(tmp_path, fair):
    other = tf.function(lambda x: {"a": -x, "b": x}, [tf.TensorSpec([None], name="x")])
    base = export_function(
        tmp_path / "base", lambda x: {"logit": x, "p": tf.sigmoid(x)}, "x", other=other
    )
    policy = BY_SEX.replace(score_type="logit")
    with pytest.raises(
        ValueError, match=r"'logit' \(float32, shape \(None,\)\), 'p' .*`score_output`"
    ):
        append_to_saved_model(base, fair, policy)
    named = {"serving_default": "logit", "other": "b"}
    append_to_saved_model(base, fair, policy, signatures=["other"], score_output=named)
    with Session(fair) as session:
        answers = [session.run(ROW, name)["rto_prediction"][0] for name in named]
    assert answers == pytest.approx(policy.predict([0.3, 0.3], ["F", "F"]))


@pytest.mark.parametrize("named", [None, "p"])
@pytest.mark.parametrize(
    ("columns", "policy"),
    [
        (3, BY_SEX),
        (2, Policy(thresholds={"F": 0.0}, group_features=("sex",), score_type="regression")),
    ],
)
def test_an_output_of_the_wrong_shape_is_listed_with_it(tmp_path, fair, columns, policy, named):
    base = export_function(tmp_path / "base", lambda x: {"p": wide(x, columns)}, "x")
    with pytest.raises(ValueError, match=rf"'p' \(float32, shape \(None, {columns}\)\)"):
        append_to_saved_model(base, fair, policy, score_output=named)
    assert not fair.parent.exists()


def test_a_shape_that_the_graph_leaves_open_is_measured(tmp_path, fair):
    def squeezed(columns):
        def function(x):
            return {"p": tf.squeeze(tf.sigmoid(wide(x, columns)))}

        return export_function(tmp_path / str(columns), function, "x")

    with pytest.raises(ValueError, match=r"shape \(None, 3\)"):
        append_to_saved_model(squeezed(3), fair, BY_SEX)
    append_to_saved_model(squeezed(1), fair, BY_SEX)
    with Session(fair) as session:
        answer = session.run(ROW)
    assert answer["rto_prediction"].shape == (1,)
    assert answer["rto_prediction"] == pytest.approx(BY_SEX.predict([answer["p"]], ["F"]))


def test_a_fixed_batch_size_is_kept(tmp_path, fair):
    spec = tf.TensorSpec([1], name="x")
    base = export_function(tmp_path / "base", lambda x: {"p": tf.sigmoid(x)}, spec)
    append_to_saved_model(base, fair, BY_SEX)
    with Session(fair) as session:
        answer = session.run(ROW)
    assert answer["rto_prediction"] == pytest.approx(BY_SEX.predict(answer["p"], ["F"]))
