"""Gives an appended model warm-up records that replay. One that fails stops a server loading it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import tensorflow as tf

from rto_tf.core.messages import InputError
from rto_tf.serving.prediction_log import Request, decode, encode
from rto_tf.serving.probes import completed, made_up, with_absent_groups_filled
from rto_tf.serving.real_requests import people_in
from rto_tf.serving.session import REFUSALS, Session
from rto_tf.serving.signatures import dense_specs
from rto_tf.serving.wrapper import Wrapping

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
# TF Serving refuses a model that has more.
MOST_RECORDS = 1000

# Serialized PredictionLogs, each with the calls that it makes.
Warmup = list[tuple[bytes, list[Request]]]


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
            "model. Write it again, or delete it. Cause: {error}",
            path=path,
            error=error,
        ) from error


def write_warmup(
    folder: str, session: Session, wrappings: Mapping[str, Wrapping], originals: Warmup
) -> None:
    """Writes the warm-up file of the model in `folder`, which `session` has loaded.

    An original record is kept as it is if it still replays. If not, it gains what it lacks, and
    no value in it is changed. A wrapped signature that no record calls gets a made-up request.
    """
    records: list[bytes] = []
    called: set[str] = set()
    for number, (record, requests) in enumerate(originals):
        try:
            if not all(_replays(session, request) for request in requests):
                requests = list(_replayable(session, wrappings, requests))
                records += map(encode, requests)
            else:
                records.append(record)
        except REFUSALS as error:
            raise InputError(
                "Record {number} in {warmup_file} of {@source} does not replay, so no server "
                "would load the model. Correct that record, or delete the file. Cause: {error}",
                number=number,
                warmup_file=WARMUP_FILE,
                error=error,
            ) from error
        called.update(request.signature for request in requests)
    for name, wrapping in wrappings.items():
        if name not in called:
            fetched = _fetched(session, name)
            requests = [
                Request(name, each, fetched) for each in made_up(wrapping.signature, rows=1)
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


def _replayable(
    session: Session, wrappings: Mapping[str, Wrapping], requests: list[Request]
) -> Iterator[Request]:
    """Yields each request as a Predict call that replays, unless the policy refuses its groups."""
    for request in requests:
        name, inputs = request.signature, request.inputs
        if name in wrappings:
            signature, policy = wrappings[name].signature, wrappings[name].promise.policy
            inputs = completed(signature, inputs)
            if policy.unknown_group == "error":
                inputs = with_absent_groups_filled(signature, inputs)
                if (people_in(signature, [inputs]).positions(policy) < 0).any():
                    continue
        filled = Request(name, inputs, request.output_filter or _fetched(session, name))
        _replay(session, filled)
        yield filled


def _fetched(session: Session, signature: str) -> tuple[str, ...]:
    """Returns the output filter that a Predict call needs, as a server returns no ragged tensor."""
    outputs = session.signatures[signature].outputs
    dense = tuple(dense_specs(outputs))
    return () if len(dense) == len(outputs) else dense


def _replay(session: Session, request: Request) -> None:
    """Makes a call as a server does, and raises one of REFUSALS where a server would refuse it."""
    returned = set(session.run(request.inputs, request.signature))
    definition = session.signatures[request.signature]
    if absent := set(request.output_filter or definition.outputs) - returned:
        raise InputError("A server cannot return the outputs {absent!l}.", absent=sorted(absent))
    if not request.is_predict and not is_classify_or_regress(set(definition.inputs), returned):
        raise InputError("The signature takes only Predict calls.")


def _replays(session: Session, request: Request) -> bool:
    try:
        _replay(session, request)
    except REFUSALS:
        return False
    return True
