"""Reads the Evaluator's output as a sketch. TFMA fails silently in many ways; this does not."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Iterator, Sequence

import tensorflow as tf
import tensorflow_model_analysis as tfma
from google.protobuf import json_format, message
from tensorflow_model_analysis.proto import config_pb2

from rto_tf.core.data.groups import group_of
from rto_tf.core.data.scales import ScoreType
from rto_tf.core.data.values import dtype_of, text_of
from rto_tf.core.messages import InputError, listing, warn
from rto_tf.core.sketch import Histogram, Sketch
from rto_tf.core.types import Group
from tfx_components import eval_config
from tfx_components.histograms import check_buckets, empty_sketch, histogram_of
from tfx_components.slices import PlotKey, Slice, read_slices


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """What the Evaluator saw of the candidate model.

    Attributes:
        sketch: Its rows.
        model_spec: How it ran the model, and where it found labels and weights.
        plot: Which output the scores came from, and whether the rows were weighted.
    """

    sketch: Sketch
    model_spec: tfma.ModelSpec
    plot: PlotKey


def read_evaluation(
    folder: str,
    model_path: str,
    features: tuple[str, ...],
    score_type: ScoreType,
    outputs: Sequence[str | None] = (),
) -> Evaluation:
    """Returns the evaluation in `folder` of the SavedModel at `model_path`, grouped by `features`.

    Among histograms of several outputs, it takes the one in `outputs`. It raises ValueError, with
    the cause and the line of config that mends it, if the evaluation will not do.
    """
    remedy = f"eval_config=with_rto_histograms(eval_config, group_features={[*features]}{{}})."
    plain_remedy = f"Give the Evaluator {remedy.replace('{}', _typed(score_type))}"
    path = os.path.join(folder, "eval_config.json")
    with _readable(folder), tf.io.gfile.GFile(path, "rb") as file:
        run = json_format.Parse(file.read(), config_pb2.EvalRun(), ignore_unknown_fields=True)
    spec = _candidate(run, model_path)
    _require_slicing(run.eval_config, features, plain_remedy)
    if {"plots", "metrics"} & set(run.eval_config.options.disabled_outputs.values):
        raise InputError(
            "The evaluation has no histogram, as its config disables plots or metrics. Take them "
            "out of `eval_config.options.disabled_outputs`."
        )
    with _readable(folder):
        overall, slices = read_slices(folder, spec.name, features)
    if not slices:
        raise InputError(
            "The evaluation has no slice on {features!l}: no example has {detail}. Check the "
            "spelling against the examples, here and in {other_detail}",
            features=features,
            detail="that feature" if len(features) == 1 else "all of those features",
            other_detail=remedy.replace("{}", ""),
        )
    if hidden := [found.name for found in slices if found.hidden]:
        raise InputError(
            "The Evaluator hid {hidden} for having fewer rows than min_slice_size={value}, and a "
            "fit without them would leave them unadjusted. Merge small groups, or set "
            "eval_config.options.min_slice_size.value = 1.",
            hidden=listing(hidden, str),
            value=run.eval_config.options.min_slice_size.value,
        )
    plot = _choose_plot(slices[0], outputs, remedy, plain_remedy)
    if plot.output:
        remedy = remedy.replace("{}", f"{{}}, output_name={json.dumps(plot.output)}")
    with _readable(folder):
        if lost := [s.name for s in [*slices, overall] if s is not None and plot not in s.plots]:
            raise InputError("it has no histogram for {lost}", lost=listing(lost, str))

    weight = eval_config.weight_key(spec, plot.output)
    histograms: dict[Group, Histogram] = {}
    for found in slices:
        parts = [text_of("group_features", value) for value in found.values]
        if None not in parts and found.plots[plot].total:
            check_buckets(found.plots[plot], score_type, found.name, remedy)
            sizes = _sizes(found, plot, weight, remedy)
            group = group_of([str(part) for part in parts])
            _add(histograms, group, histogram_of(found.plots[plot], score_type, *sizes))
    if not histograms:
        raise InputError(
            "No evaluated row has both a value for {features!l} and a weight above 0. Check the "
            "examples and the ModelSpec's `example_weight_key`.",
            features=features,
        )
    dtypes = tuple(map(dtype_of, zip(*(found.values for found in slices), strict=True)))
    missing = _missing(overall, plot, histograms, features, weight, remedy)
    empty = empty_sketch(slices[0].plots[plot], score_type)
    return Evaluation(empty.with_histograms(histograms, features, dtypes, *missing), spec, plot)


def same_path(first: str, second: str) -> bool:
    """Says whether two URIs name one folder."""
    if "://" in first or "://" in second:
        return first.rstrip("/") == second.rstrip("/")
    return os.path.realpath(first) == os.path.realpath(second)


@contextlib.contextmanager
def _readable(folder: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, json_format.Error, message.Error, ValueError) as error:
        raise InputError(
            "`evaluation` at {folder} is incomplete or damaged: {error}. Pass "
            'evaluator.outputs["evaluation"], and run the Evaluator again.',
            folder=folder,
            error=error,
        ) from error


def _typed(score_type: ScoreType) -> str:
    arguments = {"probability": "", "regression": ', score_type="regression", score_range=(…)'}
    return arguments.get(score_type, f', score_type="{score_type}"')


def _candidate(run: config_pb2.EvalRun, model_path: str) -> tfma.ModelSpec:
    specs = [spec for spec in run.eval_config.model_specs if not spec.is_baseline]
    paths = [run.model_locations.get(spec.name, "<unknown>") for spec in specs]
    for spec, path in zip(specs, paths, strict=True):
        if "\0" not in path and same_path(path, model_path):
            return spec
    raise InputError(
        "`evaluation` is of another model: {paths}, not {model_path}. Thresholds suit one model's "
        'scores only. Pass model=trainer.outputs["model"], the same channel, to the Evaluator and '
        "to this component.",
        paths=", ".join(paths) or "none",
        model_path=model_path,
    )


def _require_slicing(config: tfma.EvalConfig, features: tuple[str, ...], remedy: str) -> None:
    # A spec with `feature_values` covers only some of the groups.
    sliced = [
        sorted(spec.feature_keys)
        for spec in eval_config.evaluated_slices(config)
        if spec.feature_keys and not spec.feature_values
    ]
    if sorted(features) not in sliced:
        raise InputError(
            "The evaluation has no slice on {@group_features} {features}; it is sliced on "
            "{sliced}. Check the spelling. {remedy}",
            features=[*features],
            sliced=listing(sliced) or "no feature",
            remedy=remedy,
        )


def _choose_plot(found: Slice, wanted: Sequence[str | None], remedy: str, plain: str) -> PlotKey:
    if not found.plots:
        raise InputError(
            "The evaluation has no histogram of scores (CalibrationPlot). {plain}", plain=plain
        )
    ours = [key for key in found.plots if key.name == eval_config.HISTOGRAM]
    keys = [key for key in found.plots if key.output in wanted] or ours or list(found.plots)
    outputs = sorted({key.output for key in keys})
    if len(outputs) > 1:
        raise ValueError(
            f"The evaluation has histograms of the outputs {listing(outputs)}. Pass one of them as "
            "`score_output`; for another output, give the Evaluator "
            + remedy.replace("{}", ", output_name=…")
        )
    return max(keys, key=lambda k: (k in ours, k.weighted, k.two_columns, found.plots[k].count))


def _sizes(found: Slice, plot: PlotKey, weight: str, remedy: str) -> tuple[float, float]:
    """Returns a group's rows and its Σ weight², each NaN if it is not known."""
    total = found.plots[plot].total
    rows = found.metrics.get(eval_config.ROWS, math.nan)
    if not plot.weighted or not weight:
        if abs(total - rows) > 0.5 + 1e-6 * total:
            raise ValueError(
                f"The histogram of {found.name} holds {total:,.0f} scores for {rows:,.0f} rows, so "
                "the model's output is not one score a row. If it is two class probabilities, "
                "give the Evaluator " + remedy.replace("{}", ", two_columns=True")
            )
        return round(total), total
    mean = found.metrics.get(f"{eval_config.WEIGHTED_MEAN_WEIGHT}:{weight}", math.nan)
    # TFMA sums this in float32, which must not make the effective size exceed the rows.
    return rows, max(mean * total, total * total / rows)


def _add(histograms: dict[Group, Histogram], group: Group, histogram: Histogram) -> None:
    # A `feature_values` slice repeats a group, as the number 1 beside the text "1".
    earlier = histograms.setdefault(group, histogram)
    if not math.isclose(earlier.weights.sum(), histogram.weights.sum(), rel_tol=1e-6):
        raise InputError(
            "The evaluation has two different slices for the group {group!r}. Give each group "
            "feature one type in all the examples.",
            group=group,
        )


def _missing(
    overall: Slice | None,
    plot: PlotKey,
    histograms: dict[Group, Histogram],
    features: tuple[str, ...],
    weight_key: str,
    remedy: str,
) -> tuple[float, float]:
    """Returns the number and the weight of the rows that are in no group."""
    if overall is None:
        warn(
            "The evaluation has no overall slice, so rows with no group go uncounted. Add "
            "tfma.SlicingSpec() to `eval_config.slicing_specs`."
        )
        return 0.0, 0.0
    total = overall.plots[plot].total
    weight = total - sum(float(histogram.weights.sum()) for histogram in histograms.values())
    rows, _ = _sizes(overall, plot, weight_key, remedy)
    rows -= sum(histogram.rows for histogram in histograms.values())
    if rows < 0 or weight < -1e-6 * total:
        raise InputError(
            "The groups hold more rows than the whole evaluation, so some rows have several "
            "values for {features!l}. Pass {@group_features} with one value a row.",
            features=features,
        )
    return (0.0, 0.0) if rows == 0 or weight < 1e-9 * total else (rows, weight)
