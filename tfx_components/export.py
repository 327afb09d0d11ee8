"""Appends the policy to the evaluated model, so that what was fitted is what is served."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from rto_tf.base.messages import InputError, Message
from rto_tf.policy.policy import Policy
from rto_tf.serving.append import Appended, append_policy
from rto_tf.serving.parsers import example_inputs
from rto_tf.serving.scores import read_score_outputs
from rto_tf.serving.signatures import read_signature_names
from rto_tf.serving.source import Source, open_source
from rto_tf.serving.wrapper import ServedPolicy
from tfx_components.evaluation import Evaluation
from tfx_components.traffic import ExampleSplits, example_traffic, schema_traffic

# Among several outputs, TFMA scores the first of these unless it is told another.
_USUAL_OUTPUTS = ("scores", "outputs", "predictions", "logistic", "probabilities", "logits")
# TFMA runs these unless the ModelSpec names preprocessing functions.
_USUAL_PREPROCESSING = ("transformed_features", "transformed_labels")


@dataclasses.dataclass(frozen=True)
class Export:
    """An exported model, and the signature of it that held-out rows are sent to.

    Attributes:
        tensor_inputs: The group features and the key that it takes as tensors, with their types.
        preprocessed: Says that the Evaluator may have sliced on other values than requests hold.
        caveats: What could not be checked about it.
    """

    path: str
    signature: str
    served: ServedPolicy
    tensor_inputs: Mapping[str, tf.DType]
    preprocessed: Message | None
    caveats: Sequence[Message]


def export_model(
    base_path: str,
    path: str,
    policy: Policy,
    evaluation: Evaluation,
    arguments: Mapping[str, Any],
    evaluated: ExampleSplits | None,
    held_out: ExampleSplits | None,
    schema_path: str | None,
) -> Export:
    """Writes the model at `path`. `arguments` are those of `rto_tf.append_to_saved_model`."""
    source = open_source(base_path)
    preprocessed = None
    if evaluation.sketch is not None:
        preprocessed = _preprocessed_group(source, evaluation, policy)
    names = read_signature_names(source, arguments.get("signatures"))
    scores = _score_outputs(source, evaluation, names, arguments.get("score_output"))
    traffic = [schema_traffic(schema_path)] if schema_path else []
    # What the Evaluator sent to another signature may be no request, but transformed examples.
    if requests := held_out or (evaluated if names == [evaluation.signature] else None):
        traffic.append(example_traffic(requests.first_records(), source, names))
    appended = append_policy(
        source, path, policy, **{**arguments, "score_output": scores}, traffic=traffic
    )
    name = evaluation.signature if evaluation.signature in names else names[0]
    return Export(
        path=path,
        signature=name,
        served=appended[name].served,
        tensor_inputs={
            each.name: each.dtype
            for each in appended[name].signature.features
            if not each.parsed_from
        },
        preprocessed=preprocessed,
        caveats=_caveats(appended, name),
    )


def _caveats(appended: Mapping[str, Appended], judged: str) -> list[Message]:
    caveats = []
    if others := [name for name in appended if name != judged]:
        template = "The figures are of the signature {judged!r}; {others!l} must give its scores."
        caveats.append(Message(template, judged=judged, others=others))
    keys = (each.signature.key for each in appended.values())
    if assumed := next((key for key in keys if key and key.is_assumed), None):
        caveats.append(
            Message(
                "Text was assumed for {@key_feature} {key!r}, as no schema or record shows its "
                "type; if it is a number, every request will fail. Check its name, and pass "
                "{@schema}, {@examples} or {@feature_dtypes}.",
                key=assumed.name,
            )
        )
    if unverified := [name for name, each in appended.items() if not each.is_verified]:
        caveats.append(
            Message(
                "The answers of {names!l} were not verified before the export, as the model gave "
                "no usable, repeatable score for the requests at hand.",
                names=unverified,
            )
        )
    return caveats


def _score_outputs(
    source: Source, evaluation: Evaluation, signatures: list[str], score_output: Any
) -> dict[str, str]:
    """Returns {signature: the output to adjust}: the evaluated one, wherever a signature has it."""
    evaluated = evaluated_output(source, evaluation)
    chosen = read_score_outputs(score_output, signatures)
    for signature, given in chosen.items():
        if evaluated in source.signatures[signature].outputs:
            if given not in (None, evaluated):
                raise InputError(
                    "{@score_output} is {given!r}, but the evaluation is of the output "
                    "{evaluated!r}. Leave {@score_output} out, or give the Evaluator "
                    "with_rto_histograms(..., output_name={given!r})."
                )
            chosen[signature] = evaluated
    return {signature: output for signature, output in chosen.items() if output}


def _preprocessed_group(source: Source, evaluation: Evaluation, policy: Policy) -> Message | None:
    """TFMA slices on a transformed feature in preference to a raw one; requests hold the raw."""
    found = None
    for name in evaluation.model_spec.preprocessing_function_names or _USUAL_PREPROCESSING:
        definition = source.signatures.get(name)
        for feature, dtype in zip(policy.group_features, policy.feature_dtypes, strict=True):
            if definition is None or feature not in definition.outputs:
                continue
            found = Message(
                "The Evaluator sliced on the {feature!r} that the signature {name!r} returns, but "
                "the exported model reads groups from the raw examples. Group by a raw feature, "
                "and give its transformed form another name."
            )
            parsed = example_inputs(source.graph, definition).values()
            raw_dtypes = [features[feature].dtype for features in parsed if feature in features]
            if tf.as_dtype(dtype) not in raw_dtypes:
                raise InputError(found)
    return found


def evaluated_output(source: Source, evaluation: Evaluation) -> str | None:
    """Returns the name of the output that TFMA takes for the score, if that is clear."""
    definition = source.signatures.get(evaluation.signature)
    outputs = dict(definition.outputs) if definition else {}
    named = evaluation.plot.output or evaluation.model_spec.prediction_key
    names = list(outputs) if len(outputs) == 1 else [named] if named else _USUAL_OUTPUTS
    name = next((name for name in names if name in outputs), None)
    if name is None or evaluation.sketch is None:
        return name
    shape = tf.TensorShape(outputs[name].tensor_shape)
    if shape.rank == 2 and shape[1] not in (1, None) and evaluation.plot.column is None:
        raise InputError(
            "The output {name!r} has shape {shape}, and the histogram pools its columns. If they "
            "are two class probabilities, give the Evaluator with_rto_histograms(..., "
            "two_columns=True). If they are separate scores, pass {@score_column} there and here, "
            "and for a softmax {@score_type:multiclass}."
        )
    return name
