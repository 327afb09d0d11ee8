"""Reads the Evaluator's output as a sketch. TFMA fails silently in many ways; this does not."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence

import tensorflow as tf
import tensorflow_model_analysis as tfma
from google.protobuf import json_format, message
from tensorflow_model_analysis.proto import config_pb2

from rto_tf.base.files import is_url
from rto_tf.base.messages import InputError, listing
from rto_tf.policy.options import Options
from rto_tf.policy.sketch import Sketch
from rto_tf.serving.session import DEFAULT_SIGNATURE
from tfx_components import eval_config
from tfx_components.eval_config import ConfigLine
from tfx_components.histograms import PlotKey, Slice, SliceReader, read_slices, with_a_group


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What the Evaluator saw of the candidate model.

    Attributes:
        sketch: Its rows; None for classes, whose scores no histogram holds.
        model_spec: How it ran the model, and where it found labels and weights.
        plot: Which output the scores came from, and whether the rows were weighted.
    """

    sketch: Sketch | None
    model_spec: tfma.ModelSpec
    plot: PlotKey

    @property
    def signature(self) -> str:
        """The name of the signature that it ran."""
        return self.model_spec.signature_name or DEFAULT_SIGNATURE


def read_evaluation(
    folder: str,
    model_path: str,
    features: tuple[str, ...],
    options: Options,
    outputs: Sequence[str | None] = (),
    column: int | None = None,
) -> Evaluation:
    """Returns the evaluation in `folder` of the SavedModel at `model_path`, grouped by `features`.

    Among several histograms, it takes that of `column` of an output in `outputs`. If the evaluation
    will not do, it raises ValueError with the cause and the line of config that is needed.
    """
    kind = None if options.score_type == Options.score_type else options.score_type
    ends = options.score_range or (None if options.outcome.scale.usual_range else ...)
    line = ConfigLine(features, {"score_type": kind, "score_range": ends, "score_column": column})
    path = os.path.join(folder, "eval_config.json")
    with _readable(folder), tf.io.gfile.GFile(path, "rb") as file:
        run = json_format.Parse(file.read(), config_pb2.EvalRun(), ignore_unknown_fields=True)
    spec = _candidate(run, model_path)
    if options.outcome.scale.needs_all_rows:
        output = next(filter(None, outputs), "")
        return Evaluation(None, spec, PlotKey("", output, True, None))
    _check_config(run.eval_config, line)
    with _readable(folder):
        overall, slices = read_slices(folder, spec.name, features)
    slices = with_a_group(slices, features, options.regrouping)
    _check_slices(slices, run.eval_config, line)
    plot = _choose_plot(slices[0], outputs, column, line)
    if overall is None:
        raise InputError(
            "The evaluation has no overall slice, so rows with no group cannot be counted. Give "
            "the Evaluator {line}, or add tfma.SlicingSpec() to its `slicing_specs`."
        )
    with _readable(folder):
        if lost := [s.name for s in [*slices, overall] if plot not in s.plots]:
            raise InputError("it has no histogram for {lost}", lost=listing(lost, str))
    line = line.replace(output_name=plot.output or None, two_columns=plot.column != column or None)
    reader = SliceReader(plot, eval_config.weight_key(spec, plot.output), options, line)
    return Evaluation(reader.sketch(overall, slices), spec, plot)


def same_path(first: str, second: str) -> bool:
    """Says whether two URIs name one folder."""
    if is_url(first) or is_url(second):
        return first.rstrip("/") == second.rstrip("/")
    return os.path.realpath(first) == os.path.realpath(second)


@contextlib.contextmanager
def _readable(folder: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, json_format.Error, message.Error, ValueError) as error:
        raise InputError(
            "{@evaluation} at {folder} is incomplete or damaged: {error}. Pass "
            'evaluator.outputs["evaluation"], and run the Evaluator again.'
        ) from error


def _candidate(run: config_pb2.EvalRun, model_path: str) -> tfma.ModelSpec:
    specs = [spec for spec in run.eval_config.model_specs if not spec.is_baseline]
    paths = [run.model_locations.get(spec.name, "<unknown>") for spec in specs]
    for spec, path in zip(specs, paths, strict=True):
        if "\0" not in path and same_path(path, model_path):
            return spec
    raise InputError(
        "{@evaluation} is of another model: {paths}, not {model_path}. Thresholds suit one model's "
        'scores only. Pass model=trainer.outputs["model"], the same channel, to the Evaluator and '
        "to this component.",
        paths=", ".join(paths) or "none",
    )


def _check_config(config: tfma.EvalConfig, line: ConfigLine) -> None:
    # A spec with `feature_values` covers only some of the groups.
    sliced = [
        sorted(spec.feature_keys)
        for spec in eval_config.evaluated_slices(config)
        if spec.feature_keys and not spec.feature_values
    ]
    if sorted(line.features) not in sliced:
        raise InputError(
            "The evaluation has no slice on {@group_features} {features}; it is sliced on "
            "{sliced}. Check the spelling. Give the Evaluator {line}.",
            features=[*line.features],
            sliced=listing(sliced) or "no feature",
        )
    if {"plots", "metrics"} & set(config.options.disabled_outputs.values):
        raise InputError(
            "The evaluation has no histogram, as its config disables plots or metrics. Take them "
            "out of `eval_config.options.disabled_outputs`."
        )


def _check_slices(slices: list[Slice], config: tfma.EvalConfig, line: ConfigLine) -> None:
    if not slices:
        raise InputError(
            "The evaluation has no slice on {features!l}: no example has {them}. Check the "
            "spelling against the examples, here and in {line}.",
            features=line.features,
            them="that feature" if len(line.features) == 1 else "all of those features",
        )
    if hidden := [found.name for found in slices if found.hidden]:
        raise InputError(
            "The Evaluator hid {hidden} for having fewer rows than min_slice_size={size}, and a "
            "fit without them would leave them unadjusted. It slices on raw values, before any "
            "{@regroup}. Merge small groups in the examples themselves, or set "
            "eval_config.options.min_slice_size.value = 1.",
            hidden=listing(hidden, str),
            size=config.options.min_slice_size.value,
        )


def _choose_plot(
    found: Slice, wanted: Sequence[str | None], column: int | None, line: ConfigLine
) -> PlotKey:
    # With no column named, column 1 stands for an output of two classes.
    fitting = [k for k in found.plots if k.column in ((None, 1) if column is None else (column,))]
    others = sorted({k.column or 0 for k in found.plots if k.name == eval_config.HISTOGRAM} - {1})
    if column is None and not any(k.column is None for k in fitting) and others:
        raise InputError(
            "The evaluation has histograms of single columns, such as {column}. Pass the one to "
            "adjust as {@score_column}.",
            column=others[0],
        )
    if not fitting:
        raise InputError(
            "The evaluation has no histogram of scores (CalibrationPlot){of}. Give the Evaluator "
            "{line}.",
            of="" if column is None else f" for column {column}",
        )
    ours = [key for key in fitting if key.name == eval_config.HISTOGRAM]
    keys = [key for key in fitting if key.output in wanted] or ours or fitting
    if len(outputs := sorted({key.output for key in keys})) > 1:
        raise InputError(
            "The evaluation has histograms of the outputs {outputs!l}. Pass one of them as "
            "{@score_output}; for another output, give the Evaluator {line}.",
            outputs=outputs,
            line=line.replace(output_name=...),
        )
    return max(
        keys, key=lambda k: (k in ours, k.weighted, k.column is not None, found.plots[k].count)
    )
