"""Edits the saved_model.pb of an export that is not yet published."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.saved_model.fingerprinting_utils import write_fingerprint

from rto_tf.serving.session import POLICY_ID_METHOD

GRAPH_FILE = "saved_model.pb"


def policy_id_signature(prefix: str) -> str:
    """Returns the name of the signature that shows a policy's id."""
    return f"{prefix}_policy"


def show_policy_ids(folder: str, ids: Mapping[str, str]) -> None:
    """Adds, for each {prefix: id}, a signature whose one output is named by that id.

    A server's metadata lists the names in each signature, and nothing else of a model. No request
    runs this one, and `tf.saved_model.load` does not list it.
    """
    if not ids:
        return
    saved_model = SavedModel.FromString(Path(folder, GRAPH_FILE).read_bytes())
    (meta_graph,) = saved_model.meta_graphs
    for prefix, policy_id in ids.items():
        name = policy_id_signature(prefix)
        node = meta_graph.graph_def.node.add(name=f"{name}/id", op="Const")
        node.attr["dtype"].type = tf.string.as_datatype_enum
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto([policy_id]))
        definition = meta_graph.signature_def[name]
        definition.method_name = POLICY_ID_METHOD
        output = definition.outputs[policy_id]
        output.name = f"{node.name}:0"
        output.dtype = tf.string.as_datatype_enum
        output.tensor_shape.dim.add(size=1)
    rewrite_graph(folder, saved_model)


def rewrite_graph(folder: str, saved_model: Any) -> None:
    """Replaces the SavedModel message in a local folder, and the fingerprint that is made of it."""
    Path(folder, GRAPH_FILE).write_bytes(saved_model.SerializeToString(deterministic=True))
    Path(folder, "fingerprint.pb").unlink(missing_ok=True)
    write_fingerprint(folder)
