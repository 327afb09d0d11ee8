"""The cases that the C API and a real server run too, in a session."""

import contextlib

import pytest
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow_serving.apis.get_model_metadata_pb2 import SignatureDefMap

from rto_tf.serving.session import Session
from rto_tf.serving.source import read_saved_model
from tests.serving.cases import CASES, check_policy_ids, export_two_policies


@pytest.mark.parametrize("case", CASES)
def test_each_case_in_a_session(tmp_path, case):
    with contextlib.ExitStack() as stack:

        def load(folder):
            session = stack.enter_context(Session(folder))

            def ask(inputs):
                # Lists, as a server's answer over REST has.
                outputs = session.run_batch([inputs])
                return {name: values.tolist() for name, values in outputs.items()}

            return ask

        CASES[case](tmp_path, load)


def test_the_signatures_show_the_id_of_each_policy_and_python_lists_no_more(tmp_path):
    folder, ids = export_two_policies(tmp_path)
    (meta_graph,) = read_saved_model(str(folder)).meta_graphs
    listed = SignatureDefMap(signature_def=meta_graph.signature_def)
    check_policy_ids(MessageToDict(listed, preserving_proto_field_name=True), ids)
    assert list(tf.saved_model.load(str(folder)).signatures) == ["serving_default"]
    assert tf.saved_model.experimental.read_fingerprint(str(folder)).saved_model_checksum
