"""Reads and writes the PredictionLog messages that TF Serving's warm-up file holds.

tensorflow-serving-api has these messages, but it requires a full `tensorflow` of its own version.
So the few fields that are needed are declared here, and the tests hold them to that package.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tensorflow.core.framework.tensor_pb2 import TensorProto

from rto_tf.serving.session import DEFAULT_SIGNATURE, Tensors

# Message: {field: (number, type)}. A star marks a repeated field. On the wire, a map is a
# repeated pair and a message is its bytes, so TensorFlow's own messages need no declaration.
_MESSAGES = {
    "Log": {
        "classify": (2, "ExampleLog"),
        "regress": (3, "ExampleLog"),
        "multi_inference": (4, "MultiInferenceLog"),
        "predict": (6, "PredictLog"),
    },
    "PredictLog": {"request": (1, "PredictRequest")},
    "PredictRequest": {
        "model_spec": (1, "ModelSpec"),
        "inputs": (2, "*NamedTensor"),
        "output_filter": (3, "*string"),
    },
    "NamedTensor": {"name": (1, "string"), "tensor": (2, "bytes")},
    "ExampleLog": {"request": (1, "ExampleRequest")},
    "ExampleRequest": {"model_spec": (1, "ModelSpec"), "input": (2, "Input")},
    "MultiInferenceLog": {"request": (1, "MultiInferenceRequest")},
    "MultiInferenceRequest": {"tasks": (1, "*Task"), "input": (2, "Input")},
    "Task": {"model_spec": (1, "ModelSpec")},
    "ModelSpec": {"signature_name": (3, "string")},
    "Input": {"plain": (1, "Examples"), "with_context": (2, "Examples")},
    "Examples": {"examples": (1, "*bytes"), "context": (2, "bytes")},
}


@dataclasses.dataclass(frozen=True)
class Request:
    """One call of a signature.

    Attributes:
        output_filter: The outputs to fetch; () for all of them.
        is_predict: False for a Classify or Regress call.
    """

    signature: str
    inputs: Tensors
    output_filter: tuple[str, ...] = ()
    is_predict: bool = True


def decode(record: bytes) -> list[Request]:
    """Returns the calls that a server makes to replay a serialized PredictionLog."""
    log = _Log.FromString(record)
    if log.HasField("predict"):
        request = log.predict.request
        inputs = {
            entry.name: tf.make_ndarray(TensorProto.FromString(entry.tensor))
            for entry in request.inputs
        }
        return [Request(_signature(request), inputs, tuple(request.output_filter))]
    if log.HasField("multi_inference"):
        request = log.multi_inference.request
        return [_example_request(task, request.input) for task in request.tasks]
    requests = [
        getattr(log, kind).request for kind in ("classify", "regress") if log.HasField(kind)
    ]
    return [_example_request(request, request.input) for request in requests]


def encode(request: Request) -> bytes:
    """Returns a serialized PredictionLog that makes `request` as a Predict call."""
    log = _Log()
    log.predict.request.model_spec.signature_name = request.signature
    log.predict.request.output_filter.extend(request.output_filter)
    for name, value in sorted(request.inputs.items()):
        tensor = tf.make_tensor_proto(value).SerializeToString()
        log.predict.request.inputs.add(name=name, tensor=tensor)
    return log.SerializeToString()


def _signature(request: Any) -> str:
    return request.model_spec.signature_name or DEFAULT_SIGNATURE


def _example_request(task: Any, given: Any) -> Request:
    listed = given.with_context if given.HasField("with_context") else given.plain
    # Joining two serialized messages merges them.
    examples = np.array([listed.context + example for example in listed.examples], dtype=object)
    return Request(_signature(task), {tf.saved_model.CLASSIFY_INPUTS: examples}, is_predict=False)


def _log_class() -> Any:
    kinds = descriptor_pb2.FieldDescriptorProto
    scalars = {"string": kinds.TYPE_STRING, "bytes": kinds.TYPE_BYTES}
    file = descriptor_pb2.FileDescriptorProto(name="warmup.proto", syntax="proto3")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            kind = declared.lstrip("*")
            message.field.add(
                name=name,
                number=number,
                label=kinds.LABEL_OPTIONAL if kind == declared else kinds.LABEL_REPEATED,
                type=scalars.get(kind, kinds.TYPE_MESSAGE),
                type_name=None if kind in scalars else f".{kind}",
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    descriptor = pool.FindMessageTypeByName("Log")
    if hasattr(message_factory, "GetMessageClass"):
        return message_factory.GetMessageClass(descriptor)
    return message_factory.MessageFactory(pool).GetPrototype(descriptor)  # protobuf before 4.22


_Log = _log_class()
