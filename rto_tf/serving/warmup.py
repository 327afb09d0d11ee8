"""Gives a model warm-up records that replay. One that fails stops a server from loading it.

A record is a PredictionLog message. tensorflow-serving-api has that, but it requires a full
`tensorflow` of the same version. So the few fields that are needed are declared here, and the tests
hold them to that package.
"""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tensorflow.core.framework.tensor_pb2 import TensorProto

from rto_tf.base.messages import InputError
from rto_tf.policy.policy import Policy
from rto_tf.serving import probes
from rto_tf.serving.features import Signature, plan_signature
from rto_tf.serving.session import (
    DEFAULT_SIGNATURE,
    REFUSALS,
    Request,
    Session,
    cause_of,
    dense_specs,
)
from rto_tf.serving.source import WARMUP_FILE, open_source

# TF Serving refuses a model that has more.
MOST_RECORDS = 1000

# Serialized PredictionLogs, each with the calls that it makes.
Warmup = list[tuple[bytes, list[Request]]]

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


def read_warmup(folder: str) -> Warmup:
    """Returns each of a model's warm-up records, with the calls that it makes."""
    path = tf.io.gfile.join(folder, WARMUP_FILE)
    if not tf.io.gfile.exists(path):
        return []
    try:
        records = tf.data.TFRecordDataset(path).as_numpy_iterator()
        return [(record, decode(record)) for record in records]
    except REFUSALS as error:
        raise InputError(
            "{path} is not a TFRecord file of PredictionLog messages, so no server would load the "
            "model. Write it again, or delete it. Cause: {cause}",
            cause=cause_of(error),
        ) from None


def write_warmup(
    folder: str, session: Session, signatures: Mapping[str, Signature], originals: Warmup
) -> None:
    """Writes the warm-up file of the model in `folder`, which `session` has loaded.

    An original record is kept as it is if it still replays. If not, it gains what it lacks, and
    no value in it is changed. A wrapped signature that no record calls gets a synthetic one, if
    there is one that every server takes.
    """
    records: list[bytes] = []
    called: set[str] = set()
    for number, (record, requests) in enumerate(originals):
        try:
            if all(_replays(session, request) for request in requests):
                records.append(record)
            else:
                requests = list(_replayable(session, signatures, requests))
                records += map(encode, requests)
        except REFUSALS as error:
            raise InputError(
                "Record {number} in {warmup_file} of {@source} does not replay, so no server "
                "would load the model. Correct that record, or delete the file. Cause: {cause}",
                number=number,
                warmup_file=WARMUP_FILE,
                cause=cause_of(error),
            ) from None
        called.update(request.signature for request in requests)
    for name, signature in signatures.items():
        if name not in called and (request := _synthetic_request(session, signature)):
            records.append(encode(request))
    if records:
        path = tf.io.gfile.join(folder, WARMUP_FILE)
        tf.io.gfile.makedirs(tf.io.gfile.join(folder, "assets.extra"))
        with tf.io.TFRecordWriter(path) as writer:
            for record in records[:MOST_RECORDS]:
                writer.write(record)


def add_warmup(folder: str, policies: Sequence[tuple[Policy, Sequence[str]]]) -> None:
    """Gives a finished export a record for each signature, given each policy's group inputs."""
    source = open_source(folder)
    signatures = {}
    for name in source.signatures:
        planned = [
            plan_signature(source, name, policy, group_names, key_name=None, dtypes={}, traffic=())
            for policy, group_names in policies
        ]
        groups = tuple(feature for each in planned for feature in each.groups)
        known = tuple(values for each in planned for values in each.known_values[0])
        signatures[name] = dataclasses.replace(planned[0], groups=groups, known_values=[known])
    with Session(folder) as session:
        write_warmup(folder, session, signatures, [])


def is_classify_or_regress(inputs: set[str], outputs: set[str]) -> bool:
    """Says whether TF Serving takes Classify or Regress calls for a signature with these names."""
    classify = {tf.saved_model.CLASSIFY_OUTPUT_CLASSES, tf.saved_model.CLASSIFY_OUTPUT_SCORES}
    can_classify = len(outputs) <= 2 and bool(outputs & classify)
    can_regress = outputs == {tf.saved_model.REGRESS_OUTPUTS}
    return inputs == {tf.saved_model.CLASSIFY_INPUTS} and (can_classify or can_regress)


def _synthetic_request(session: Session, signature: Signature) -> Request | None:
    """Returns a request of one row that replays in a server with batching, and in one without.

    Batching refuses an input or a fetched output that has no batch axis. It may also refuse more
    rows than one, and it may pad that one with copies.
    """
    name = signature.name
    for inputs in probes.synthetic_requests(signature, rows=1):
        if any(value.shape[:1] != (1,) for value in inputs.values()):
            return None
        try:
            alone = session.run_batch([inputs], name)
            padded = session.run_batch([inputs, inputs, inputs], name)
        except REFUSALS:
            continue
        batched = [
            output
            for output in alone
            if np.shape(alone[output])[:1] == (1,) and np.shape(padded[output])[:1] == (3,)
        ]
        return Request(name, inputs, _output_filter(session, name, batched)) if batched else None
    return None


def _replayable(
    session: Session, signatures: Mapping[str, Signature], requests: list[Request]
) -> Iterator[Request]:
    """Yields each request as a Predict call that replays, unless the policy refuses its groups."""
    for request in requests:
        name = request.signature
        inputs = request.inputs
        if signature := signatures.get(name):
            inputs = probes.with_added_inputs(signature, inputs)
            if signature.refuses_unknown_groups:
                inputs = probes.with_absent_groups_filled(signature, inputs)
                if signature.refuses(inputs):
                    continue
        if name not in session.signatures:
            raise InputError("The model has no signature {name!r}.")
        dense = dense_specs(session.signatures[name].outputs)
        filled = Request(
            name, inputs, request.output_filter or _output_filter(session, name, dense)
        )
        _replay(session, filled)
        yield filled


def _output_filter(session: Session, signature: str, outputs: Collection[str]) -> tuple[str, ...]:
    """Returns what a Predict call names to fetch just these outputs: nothing, if they are all."""
    if len(outputs) == len(session.signatures[signature].outputs):
        return ()
    return tuple(sorted(outputs))


def _replay(session: Session, request: Request) -> None:
    """Makes a call as a server does, and raises one of REFUSALS where a server would refuse it."""
    definition = session.signatures[request.signature]
    outputs = request.output_filter or list(definition.outputs)
    specs = dense_specs(definition.inputs)
    session.run_batch([request.inputs], request.signature, outputs)
    if wrong := [name for name, sent in request.inputs.items() if specs[name].dtype != sent.dtype]:
        raise InputError("The signature takes {wrong!l} in another type.", wrong=wrong)
    if not request.is_predict and not is_classify_or_regress(set(specs), set(outputs)):
        raise InputError("The signature takes only Predict calls.")


def _replays(session: Session, request: Request) -> bool:
    try:
        _replay(session, request)
    except REFUSALS:
        return False
    return True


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
