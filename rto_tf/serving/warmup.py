"""Gives an appended model warm-up records that replay. One that fails stops a server loading it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from rto_tf.core.messages import InputError
from rto_tf.serving.prediction_log import Request, decode, encode
from rto_tf.serving.probes import made_up, with_groups
from rto_tf.serving.session import Session
from rto_tf.serving.signatures import Signature

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
# TF Serving refuses a model that has more.
MOST_RECORDS = 1000

REFUSALS = (tf.errors.OpError, DecodeError, KeyError, TypeError, ValueError)


def read_warmup(folder: str) -> list[tuple[bytes, list[Request]]]:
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
            "model. Write it again, or delete it. Cause: {error}",
            path=path,
            error=error,
        ) from error


def write_warmup(
    folder: str,
    session: Session,
    signatures: Mapping[str, Signature],
    originals: list[tuple[bytes, list[Request]]],
) -> None:
    """Writes the warm-up file of the model in `folder`, which `session` has loaded.

    An original record is kept as it is if it still replays, and is mended if not. A wrapped
    signature that none of them calls gets one made-up request.
    """
    records: list[bytes] = []
    for number, (record, requests) in enumerate(originals):
        try:
            records += _kept_or_mended(session, signatures, record, requests)
        except REFUSALS as error:
            raise InputError(
                "Record {number} in {warmup_file} of {@source} does not replay, so no server "
                "would load the model. Mend that record, or delete the file. Cause: {error}",
                number=number,
                warmup_file=WARMUP_FILE,
                error=error,
            ) from error
    called = {request.signature for _, requests in originals for request in requests}
    for signature in signatures.values():
        if signature.name not in called:
            requests = [
                Request(signature.name, probe.inputs) for probe in made_up(signature, rows=1)
            ]
            records += [encode(request) for request in requests if _replays(session, request)][:1]
    if records:
        path = tf.io.gfile.join(folder, WARMUP_FILE)
        tf.io.gfile.makedirs(tf.io.gfile.join(folder, "assets.extra"))
        with tf.io.TFRecordWriter(path) as writer:
            for record in records[:MOST_RECORDS]:
                writer.write(record)


def is_classify_or_regress(inputs: set[str], outputs: set[str]) -> bool:
    """Says whether TF Serving takes Classify or Regress calls for a signature with these names."""
    classify = {tf.saved_model.CLASSIFY_OUTPUT_CLASSES, tf.saved_model.CLASSIFY_OUTPUT_SCORES}
    can_classify = len(outputs) <= 2 and bool(outputs & classify)
    can_regress = outputs == {tf.saved_model.REGRESS_OUTPUTS}
    return inputs == {tf.saved_model.CLASSIFY_INPUTS} and (can_classify or can_regress)


def _kept_or_mended(
    session: Session, signatures: Mapping[str, Signature], record: bytes, requests: list[Request]
) -> Iterator[bytes]:
    if all(_replays(session, request) for request in requests):
        yield record
        return
    for request in requests:
        inputs = request.inputs
        if request.signature in signatures:
            rng = np.random.default_rng(0)
            inputs = with_groups(signatures[request.signature], inputs, rng).inputs
        session.run(inputs, request.signature)
        yield encode(Request(request.signature, inputs))


def _replays(session: Session, request: Request) -> bool:
    try:
        session.run(request.inputs, request.signature)
    except REFUSALS:
        return False
    definition = session.signatures[request.signature]
    return request.is_predict or is_classify_or_regress(
        set(definition.inputs), set(definition.outputs)
    )
