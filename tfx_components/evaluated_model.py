"""Holds an evaluation against the model's signatures, so that what was fitted is what is served."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from rto_tf.core.messages import InputError, Message, warn
from rto_tf.core.policy import Policy
from rto_tf.serving.parsers import example_inputs
from rto_tf.serving.scores import read_score_outputs
from rto_tf.serving.session import DEFAULT_SIGNATURE
from rto_tf.serving.source import Source
from tfx_components.evaluation import Evaluation

# Among several outputs, TFMA scores the first of these unless it is told another.
_USUAL_OUTPUTS = ("scores", "outputs", "predictions", "logistic", "probabilities", "logits")
# TFMA runs these unless the ModelSpec names preprocessing functions.
_USUAL_PREPROCESSING = ("transformed_features", "transformed_labels")


def evaluated_signature(evaluation: Evaluation) -> str:
    """Returns the name of the signature that the Evaluator ran."""
    return evaluation.model_spec.signature_name or DEFAULT_SIGNATURE


def score_outputs(
    source: Source, evaluation: Evaluation, signatures: list[str], score_output: Any
) -> dict[str, str]:
    """Returns {signature: the output to adjust}: the evaluated one, wherever a signature has it."""
    evaluated = _evaluated_output(source, evaluation)
    chosen = read_score_outputs(score_output, signatures)
    for signature, given in chosen.items():
        if evaluated in source.signatures[signature].outputs:
            if given not in (None, evaluated):
                raise InputError(
                    "{@score_output} is {given!r}, but the evaluation is of the output "
                    "{evaluated!r}. Leave {@score_output} out, or give the Evaluator "
                    "with_rto_histograms(..., output_name={given!r}).",
                    given=given,
                    evaluated=evaluated,
                )
            chosen[signature] = evaluated
    return {signature: output for signature, output in chosen.items() if output}


def check_groups_are_raw(source: Source, evaluation: Evaluation, policy: Policy) -> None:
    """TFMA slices on a transformed feature in preference to a raw one; requests hold the raw."""
    for name in evaluation.model_spec.preprocessing_function_names or _USUAL_PREPROCESSING:
        definition = source.signatures.get(name)
        for feature, dtype in zip(policy.group_features, policy.feature_dtypes, strict=True):
            if definition is None or feature not in definition.outputs:
                continue
            fact = Message(
                "The Evaluator sliced on the {feature!r} that the signature {name!r} returns, but "
                "the exported model reads groups from the raw examples.",
                feature=feature,
                name=name,
            )
            remedy = Message("Group by a raw feature, and give its transformed form another name.")
            parsed = example_inputs(source.graph, definition).values()
            raw_dtypes = [features[feature].dtype for features in parsed if feature in features]
            if tf.as_dtype(dtype) not in raw_dtypes:
                raise InputError("{fact} {remedy}", fact=fact, remedy=remedy)
            warn(
                "{fact} That is right only if the signature leaves it as it is. {remedy}",
                fact=fact,
                remedy=remedy,
            )


def _evaluated_output(source: Source, evaluation: Evaluation) -> str | None:
    definition = source.signatures.get(evaluated_signature(evaluation))
    outputs = dict(definition.outputs) if definition else {}
    named = evaluation.plot.output or evaluation.model_spec.prediction_key
    names = list(outputs) if len(outputs) == 1 else [named] if named else _USUAL_OUTPUTS
    name = next((name for name in names if name in outputs), None)
    if name is None:
        return None
    shape = tf.TensorShape(outputs[name].tensor_shape)
    if shape.rank == 2 and shape[1] not in (1, None) and evaluation.plot.column is None:
        raise InputError(
            "The output {name!r} has shape {shape}, and the histogram pools its columns. If they "
            "are two class probabilities, give the Evaluator with_rto_histograms(..., "
            "two_columns=True). If they are separate scores, pass {@score_column} there and here.",
            name=name,
            shape=shape,
        )
    return name
