"""Holds an appended model, run in a session, to its source and to the policy in NumPy."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rto_tf.core.data.groups import parts_of
from rto_tf.core.data.inputs import read_scores
from rto_tf.core.messages import InputError, warn
from rto_tf.core.policy import DECISION, KNOWN_GROUP, PREDICTION, Policy
from rto_tf.serving.prediction_log import Request
from rto_tf.serving.probes import Probe, made_up, run_source, with_groups
from rto_tf.serving.session import Session
from rto_tf.serving.signatures import Signature, dense_specs
from rto_tf.serving.source import Source
from rto_tf.serving.warmup import REFUSALS, WARMUP_FILE
from rto_tf.serving.wrapper import Wrapping, decision_values

TOLERANCE = 1e-6
_MOST_RECORDED = 16

_Outputs = Mapping[str, np.ndarray]


def verify_signatures(source: Source, session: Session) -> None:
    """Checks that each input and output of the source is still there, with its type and shape."""
    for name, before in source.signatures.items():
        after = session.signatures[name]
        for old, new in ((before.inputs, after.inputs), (before.outputs, after.outputs)):
            kept = dense_specs(new)
            for tensor, spec in dense_specs(old).items():
                if tensor not in kept or not spec.is_compatible_with(kept[tensor]):
                    raise _failure(name, f"{tensor!r} is gone, or has another type or shape")


def verify_answers(
    model: Any, session: Session, wrapping: Wrapping, policy: Policy, recorded: list[Request]
) -> None:
    """Checks a wrapped signature on made-up requests, and on those of the source's warm-up.

    `model` is the loaded source. It runs in Python, because some sources run nowhere else.
    """
    signature = wrapping.signature
    rng = np.random.default_rng(0)
    probes = list(made_up(signature))
    own = [request for request in recorded if request.signature == signature.name][:_MOST_RECORDED]
    _warn_if_never_sent(signature, own)
    probes += [with_groups(signature, request.inputs, rng) for request in own]
    checked, complaint = 0, None
    for probe in probes:
        before = run_source(model, signature, probe)
        if before is None:
            continue
        again = run_source(model, signature, probe) or {}
        try:
            after = session.run(probe.inputs, signature.name)
        except REFUSALS as error:
            raise _failure(
                signature.name, f"it fails a request that the source takes: {error}"
            ) from error
        # An output that the source itself does not repeat, as with dropout, cannot be compared.
        steady = {name: value for name, value in before.items() if _agree(value, again.get(name))}
        replaced = wrapping.score.output if wrapping.mode == "replace" else None
        for name, value in steady.items():
            if name != replaced and not _agree(value, after[name]):
                raise _failure(signature.name, f"its output {name!r} differs from the source's")
        scores = steady.get(replaced) if replaced else after[wrapping.score.output]
        if scores is not None:
            scores = scores.astype(np.float64).reshape(-1, *wrapping.score.row_shape)
            checked += _check_rows(wrapping, policy, probe, scores, after)
            complaint = complaint or _complaint(scores[np.isfinite(scores)], policy)
    if complaint:
        warn(
            "On trial requests, the output {output!r} of signature {signature!r} did not suit the "
            "policy, and such rows are served as NaN. Check {@score_output}. {complaint}",
            output=wrapping.score.output,
            signature=signature.name,
            complaint=complaint,
        )
    if not checked:
        warn(
            "Signature {signature!r} loads, but its answers were not verified: the source gave no "
            "usable, repeatable score for made-up requests. Put real ones in its {warmup_file}.",
            signature=signature.name,
            warmup_file=WARMUP_FILE,
        )


def _warn_if_never_sent(signature: Signature, requests: list[Request]) -> None:
    """A misspelt feature of a tf.Example is no error in a graph; only real requests show it."""
    for feature in signature.features:
        if feature.within is None or not requests:
            continue
        records = (record for request in requests for record in request.inputs[feature.within].flat)
        sent = {name for r in records for name in tf.train.Example.FromString(r).features.feature}
        if feature.name not in sent:
            effect = "gets a fresh draw" if feature is signature.key else "has no group"
            warn(
                "The source's warm-up requests for signature {signature!r} hold {sent!L}, but not "
                "{feature!r}. A row without it {effect}. Check the name, and that clients send it.",
                signature=signature.name,
                sent=sorted(sent),
                feature=feature.name,
                effect=effect,
            )


def _check_rows(
    wrapping: Wrapping, policy: Policy, probe: Probe, scores: np.ndarray, after: _Outputs
) -> int:
    """Compares the served answers with the policy's. Returns how many rows had a usable score."""
    name, rows = wrapping.signature.name, len(probe.groups)
    if len(scores) != rows:
        raise _failure(name, f"it gives {len(scores)} scores for {rows} rows")
    good = np.array([not _complaint(row[np.newaxis], policy) for row in scores], dtype=bool)
    parts = np.array([parts_of(group) for group in probe.groups], dtype=object)[good]
    groups = dict(zip(policy.group_features or ("group",), parts.T, strict=True))
    h = np.full(rows, np.nan)
    h[good] = policy.predict(scores[good], groups)
    expected = {PREDICTION: h, KNOWN_GROUP: np.ones(rows, dtype=bool)}
    settled = np.ones(rows, dtype=bool)
    if policy.options.scale.decides:
        expected[DECISION] = decisions = np.full(rows, -1)
        decisions[good] = policy.decide(scores[good], groups, np.array(probe.keys)[good])
        if not wrapping.signature.key:
            settled = ~((h > 0) & (h < 1))
    if wrapping.mode == "replace":
        output = wrapping.score.output
        if policy.options.scale.decides:
            h = decision_values(policy.options.scale, wrapping.score)[decisions + 1]
        with np.errstate(over="ignore"):
            expected = {output: h.astype(after[output].dtype)}
    for output, values in expected.items():
        compared = slice(None) if output == PREDICTION else settled
        served = after[output].reshape(values.shape)
        # In "replace" the scores come from another run, which may round them another way.
        same = _agree if wrapping.mode == "replace" else _within_tolerance
        if not same(values[compared], served[compared]):
            raise _failure(name, f"its output {output!r} differs from the policy's answer")
    return int(good.sum())


def _complaint(scores: np.ndarray, policy: Policy) -> str | None:
    """Returns why the policy refuses these scores, if it does."""
    try:
        read_scores(scores, policy.options.scale)
    except ValueError as error:
        return str(error)
    return None


def _within_tolerance(expected: np.ndarray, served: np.ndarray) -> bool:
    return np.allclose(expected, served, rtol=1e-12, atol=TOLERANCE, equal_nan=True)


def _agree(first: np.ndarray, second: np.ndarray | None) -> bool:
    """Compares two runs of one graph, which a session may optimise in another way than Python."""
    if second is None or first.shape != np.shape(second):
        return False
    if first.dtype.kind in "biuOS":
        return np.array_equal(first, second)
    tolerance = 1e-4 if first.dtype.itemsize > 2 else 2e-2
    one, other = (np.asarray(values).astype(np.complex128) for values in (first, second))
    return np.allclose(one, other, rtol=tolerance, atol=tolerance, equal_nan=True)


def _failure(signature: str, fault: str) -> ValueError:
    return InputError(
        "The appended signature {signature!r} failed verification, so nothing was published: "
        "{fault}. Check that the source loads with tf.saved_model.load and gives one score a row.",
        signature=signature,
        fault=fault,
    )
