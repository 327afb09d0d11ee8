import pytest
import tensorflow as tf

from rto_tf.serving.parsers import FeatureSpec, RecordSpec, example_inputs, record_inputs
from rto_tf.serving.source import open_source
from tests.serving.models import EXAMPLES, export_function

SPEC = {"x": tf.io.FixedLenFeature([], tf.float32)}
NOTE = tf.TensorSpec([None], tf.string, name="note")


def inputs_parsed_by(folder, function, *specs):
    source = open_source(str(export_function(folder, function, *specs)))
    return example_inputs(source.graph, source.signatures["serving_default"])


def parse(records):
    return tf.io.parse_example(records, SPEC)["x"]


def test_each_kind_of_feature_is_read_with_its_type_and_size(tmp_path):
    spec = {
        "dense": tf.io.FixedLenFeature([2, 3], tf.float32),
        "padded": tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True),
        "sparse": tf.io.VarLenFeature(tf.string),
        "ragged": tf.io.RaggedFeature(tf.int64),
    }
    features = inputs_parsed_by(
        tmp_path, lambda records: tf.io.parse_example(records, spec)["dense"], EXAMPLES
    )
    assert features == {
        "examples": {
            "dense": FeatureSpec(tf.float32, 6),
            "padded": FeatureSpec(tf.int64, 2),
            "sparse": FeatureSpec(tf.string, 1),
            "ragged": FeatureSpec(tf.int64, 1),
        }
    }


@pytest.mark.parametrize(
    "function",
    [
        lambda note, records: tf.function(lambda a, b: parse(b))(note, records),
        lambda note, records: parse(tf.function(tf.identity)(tf.reshape(records, [-1]))),
        lambda note, records: tf.cond(
            tf.size(note) > 0, lambda: parse(records), lambda: tf.ones([1])
        ),
        lambda note, records: tf.map_fn(
            lambda record: tf.io.parse_single_example(record, SPEC)["x"],
            records,
            fn_output_signature=tf.float32,
        ),
    ],
    ids=["nested", "handed on", "conditional", "row by row"],
)
def test_only_the_input_that_reaches_a_parser_holds_tf_examples(tmp_path, function):
    assert inputs_parsed_by(tmp_path, function, NOTE, EXAMPLES) == {
        "examples": {"x": FeatureSpec(tf.float32, 1)}
    }


def test_bytes_that_are_decoded_first_are_not_tf_examples(tmp_path):
    assert inputs_parsed_by(tmp_path, lambda text: parse(tf.io.decode_base64(text)), EXAMPLES) == {}


def test_a_sequence_example_has_a_context_and_feature_lists(tmp_path):
    def kinds(dense):
        return {"r": tf.io.RaggedFeature(tf.int64), "s": tf.io.VarLenFeature(tf.string), **dense}

    def score(records):
        context = kinds({"d": tf.io.FixedLenFeature([2], tf.float32)})
        lists = kinds({"steps": tf.io.FixedLenSequenceFeature([3], tf.int64)})
        return tf.io.parse_sequence_example(records, context, lists)[0]["d"]

    source = open_source(str(export_function(tmp_path, score, EXAMPLES)))
    shared = {"r": FeatureSpec(tf.int64, 1), "s": FeatureSpec(tf.string, 1)}
    assert record_inputs(source.graph, source.signatures["serving_default"]) == {
        "examples": RecordSpec(
            shared | {"d": FeatureSpec(tf.float32, 2)},
            shared | {"steps": FeatureSpec(tf.int64, 3)},
            is_sequence=True,
        )
    }


@pytest.mark.parametrize(
    "function",
    [
        lambda records: tf.raw_ops.ParseSingleExample(
            serialized=records[0],
            dense_defaults=[[0.0]],
            num_sparse=0,
            sparse_keys=[],
            dense_keys=["x"],
            sparse_types=[],
            dense_shapes=[[1]],
        ).dense_values[0],
        lambda records: tf.io.parse_single_sequence_example(records[0], SPEC)[0]["x"],
    ],
    ids=["names in attributes", "one SequenceExample"],
)
def test_other_parsers_are_read_too(tmp_path, function):
    features = inputs_parsed_by(tmp_path, function, EXAMPLES)
    assert features == {"examples": {"x": FeatureSpec(tf.float32, 1)}}
