"""The component: what a pipeline's author calls."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tfx import types
from tfx.dsl.components.base.base_beam_component import BaseBeamComponent
from tfx.dsl.components.base.executor_spec import BeamExecutorSpec
from tfx.orchestration.data_types import RuntimeParameter

from rto_tf.core.checks import check_choice, check_seed
from rto_tf.core.messages import InputError, listing
from rto_tf.core.options import Solver, options_among
from rto_tf.core.review.limits import LIMITS, check_limits
from rto_tf.serving.wrapper import Mode
from tfx_components import spec
from tfx_components.eval_config import feature_names
from tfx_components.executor import Executor


class RandomizedThresholdOptimizer(BaseBeamComponent):
    """Fits a policy on the Evaluator's histograms, appends it to the model, and judges the result.

    Give Pusher this component's `model` and its `blessing`: Pusher does not check which model a
    blessing is for. Any number may be a `RuntimeParameter`.

    Args:
        model: The Trainer's model.
        evaluation: The Evaluator's evaluation of it, configured by `with_rto_histograms`.
        group_features: The features of the raw examples whose values, crossed, make a group.
        model_blessing: The Evaluator's blessing. If it is given and refused, so is ours.
        examples: Raw examples with a split that neither the Trainer nor the Evaluator saw. If they
            are given, the exported model is run on that split and judged there.
        examples_split: That split.
        max_gap: The most that the upper bound of the gap may be.
        max_accuracy_drop: The most that accuracy may fall.
        max_error_increase: For regression, the most that mean squared error may rise.
        **options: The options of `rto_tf.fit` (`epsilon`, `gamma`, `rho`, `score_type`, `cutoff`,
            `output_range`, `unknown_group`, `decision_seed`, `solver`, `seed`) and of
            `rto_tf.append_to_saved_model` (`key_feature`, `feature_dtypes`, `score_output`,
            `signatures`, `mode`). Labels and weights are those of the evaluation.

    Outputs:
        model: A standard Model, with the policy appended.
        policy: A folder with policy.json.
        blessing: A standard ModelBlessing, with its `reason`.
        report: A folder with audit.json and report.html.
    """

    SPEC_CLASS = spec.RandomizedThresholdOptimizerSpec
    EXECUTOR_SPEC = BeamExecutorSpec(Executor)

    def __init__(
        self,
        *,
        model: types.BaseChannel,
        evaluation: types.BaseChannel,
        group_features: Sequence[str],
        model_blessing: types.BaseChannel | None = None,
        examples: types.BaseChannel | None = None,
        examples_split: str | RuntimeParameter = "test",
        max_gap: float | RuntimeParameter | None = None,
        max_accuracy_drop: float | RuntimeParameter | None = None,
        max_error_increase: float | RuntimeParameter | None = None,
        **options: Any,
    ) -> None:
        arguments = locals()
        options = {**options, **{name: arguments[name] for name in LIMITS}}
        _check_options(options)
        if examples is not None:
            _check_split_is_unseen(examples, examples_split, evaluation)
        options.update(group_features=feature_names(group_features), examples_split=examples_split)
        outputs = self.SPEC_CLASS.OUTPUTS
        super().__init__(
            self.SPEC_CLASS(
                base_model=model,
                evaluation=evaluation,
                model_blessing=model_blessing,
                examples=examples,
                **spec.to_properties(options),
                **{name: types.Channel(type=output.type) for name, output in outputs.items()},
            )
        )


def _check_options(options: Mapping[str, Any]) -> None:
    """Refuses now, not after training, what is wrong whatever the runtime parameters will be."""
    allowed = (*spec.FIT_OPTIONS, *spec.EXPORT_OPTIONS, *LIMITS)
    if unknown := [name for name in options if name not in allowed]:
        raise InputError(
            "RandomizedThresholdOptimizer has no option {unknown!l}. Its options are {allowed}.",
            unknown=unknown,
            allowed=listing(allowed, most=len(allowed)),
        )
    known = {name: value for name, value in options.items() if not spec.is_deferred(value)}
    check_choice("solver", known.get("solver", "exact"), Solver)
    check_choice("mode", known.get("mode", "add"), Mode)
    check_seed("seed", known.get("seed", 0))
    # Every other option's meaning depends on the type of score.
    if not spec.is_deferred(options.get("score_type")):
        settings = options_among(known)
        check_limits(settings, **{name: known.get(name) for name in LIMITS})


def _check_split_is_unseen(
    examples: types.BaseChannel, split: Any, evaluation: types.BaseChannel
) -> None:
    """An evaluation does not record its splits, but the Evaluator in this pipeline does."""
    evaluator = getattr(evaluation, "producer_component", None)
    if evaluator is None or evaluator.inputs.get("examples") is not examples:
        return
    splits = evaluator.exec_properties.get("example_splits")
    if isinstance(split, str) and split in (json.loads(splits or "null") or ["eval"]):
        raise InputError(
            "`examples_split` is {split!r}, which the Evaluator reads, so its rows are not held "
            "out. Give ExampleGen another split and pass that, or leave `examples` out.",
            split=split,
        )
