"""Runs the models on examples with Beam, sketches or samples the rows, and checks the export.

Scores, labels and weights come from TFMA's own extractors, so they mean what they did in the fit.
"""

import dataclasses
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
import tensorflow_model_analysis as tfma
from apache_beam.pvalue import TaggedOutput
from tensorflow_model_analysis import constants, extractors
from tensorflow_model_analysis.metrics.metric_util import prepare_labels_and_predictions
from tfx.components.util import tfxio_utils
from tfx.utils import io_utils

from rto_tf.base.messages import InputError
from rto_tf.base.types import Floats
from rto_tf.beam import BuildSketch, one_value_a_row
from rto_tf.buckets.reservoir import Reservoir
from rto_tf.data.groups import Groups, parts_of, read_groups
from rto_tf.data.inputs import read_scores
from rto_tf.data.rows import Rows
from rto_tf.data.sample import Sample
from rto_tf.data.values import is_missing
from rto_tf.policy.options import Options
from rto_tf.policy.sketch import Sketch
from rto_tf.serving.session import dense_specs
from rto_tf.serving.source import open_source
from tfx_components.eval_config import BUCKETS
from tfx_components.evaluation import Evaluation
from tfx_components.export import Export, evaluated_output
from tfx_components.histograms import PlotKey
from tfx_components.traffic import ExampleSplits

RAW, _SENT, _ANSWERS = "rto_raw_features", "rto_sent_features", "rto_answers"
# No feature is likely to have these names.
_SCORE, _LABEL, _WEIGHT = "rto score", "rto label", "rto weight"


@dataclasses.dataclass(frozen=True)
class Scored:
    """Some rows: in buckets or, for classes, as they are. The rows of one key count as one person.

    Attributes:
        has_keys: Whether any row with a group has a key.
        wrong_rows: On how many rows the exported model departs from its policy.
        is_whole: Whether `sample` stands for every row, and not for a random part of them.
    """

    sample: Sample
    has_keys: bool
    wrong_rows: int = 0
    is_whole: bool = True


@dataclasses.dataclass(frozen=True)
class Reading:
    """Where the scores, groups and keys of examples are found, and what they mean.

    Attributes:
        tensor_inputs: The type of each group feature or key that the base model takes as a tensor.
    """

    base_path: str
    options: Options
    group_features: tuple[str, ...]
    key_feature: str | None
    plot: PlotKey
    prediction_key: str
    column: int | None
    tensor_inputs: Mapping[str, tf.DType]

    @classmethod
    def of(
        cls, base_path: str, evaluation: Evaluation, options: Options, given: Mapping[str, Any]
    ) -> "Reading":
        """Reads examples as the Evaluator did. `given` holds the component's arguments."""
        source, features = open_source(base_path), tuple(given["group_features"])
        definition, key = source.signatures.get(evaluation.signature), given.get("key_feature")
        if options.outcome.scale.needs_all_rows and evaluated_output(source, evaluation) is None:
            raise InputError(
                "The signature {signature!r} has the outputs {outputs!l}. Pass the one with the "
                "classes' scores as {@score_output}.",
                signature=evaluation.signature,
                outputs=sorted(definition.outputs) if definition else [],
            )
        inputs = dense_specs(definition.inputs) if definition else {}
        dtypes = {name: each.dtype for name, each in inputs.items() if name in (*features, key)}
        where = evaluation.plot, evaluation.model_spec.prediction_key, given.get("score_column")
        return cls(base_path, options, features, key, *where, dtypes)

    def scores_in(self, outputs: Any) -> Floats:
        """Returns the scores among a model's outputs, found as the Evaluator finds them."""
        own = _of_output(outputs, self.plot)
        _, scores = prepare_labels_and_predictions(None, own, self.prediction_key)
        if self.column is not None:
            scores = scores.reshape(len(scores), -1)[:, self.column]
        return read_scores(scores, self.options.outcome)

    def weights_in(self, extracts: Mapping[str, Any], rows: int) -> Floats:
        """Returns each row's weight in the evaluation."""
        weights = _of_output(extracts.get(constants.EXAMPLE_WEIGHTS_KEY), self.plot)
        if not self.plot.weighted or weights is None:
            return np.ones(rows)
        return _one_number_per_row("weight", weights, rows)

    def labels_in(self, extracts: Mapping[str, Any], scores: Floats) -> Any:
        """Returns each row's label. A class is given by its number or its name, or one-hot."""
        values, rows = _of_output(extracts.get(constants.LABELS_KEY), self.plot), len(scores)
        if self.options.outcome.scale.needs_all_rows and isinstance(values, np.ndarray):
            if values.shape == scores.shape:
                # A row that marks no class, or several, is refused as a missing label.
                is_one_hot = ((values == 1).sum(axis=1) == 1) & ((values != 0).sum(axis=1) == 1)
                return np.where(is_one_hot, values.argmax(axis=1), np.nan)
            return values
        if self.column is None:
            return _one_number_per_row("label", values, rows)
        if np.shape(values)[1:] > (1,):
            return _one_number_per_row("label", values[:, self.column : self.column + 1], rows)
        # As in the Evaluator, a lone label beside several scores is the number of the true class.
        return 1.0 * (_one_number_per_row("label", values, rows) == self.column)


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Runs the models as the Evaluator did. Beam's workers can write to the folder `scratch`."""

    evaluation: Evaluation
    reading: Reading
    make_pipeline: Callable[[], beam.Pipeline]
    scratch: str

    def sample_of(self, sketch: Sketch) -> Sample:
        """Returns a sketch's buckets in the groups of the policy."""
        options, features = self.reading.options, self.reading.group_features
        return sketch.as_sample(options.outcome, features, options.regrouping)

    def score(
        self, rows: ExampleSplits, *, with_labels: bool, export: Export | None = None
    ) -> Scored:
        """Runs the base model on some rows, and the exported one too if it is given."""
        reading, fitted = self.reading, self.evaluation.sketch
        build: beam.PTransform = beam.CombineGlobally(_merged)
        if fitted is not None:
            build = BuildSketch(
                reading.group_features,
                score=_SCORE,
                label=_LABEL if with_labels else None,
                weight=_WEIGHT,
                buckets=BUCKETS if export else fitted.buckets,
                **{**fitted.implied_options(), "score_range": fitted.score_range},
            )
        folder = os.path.join(self.scratch, "answers" if export else "scores")
        paths = [os.path.join(folder, name) for name in ("rows", "people", "wrong_rows")]
        with self.make_pipeline() as pipeline:
            extracts = self.read(pipeline, rows, export)
            # The exported model may have overwritten its score, so scores come from the base model.
            for name, extractor in self.extractors(reading.base_path).items():
                extracts |= name >> extractor.ptransform
            if export:
                copy = _model(export.path, tfma.ModelSpec(signature_name=export.signature))
                answer = extractors.PredictionsExtractor(*copy, output_keypath=(_ANSWERS,))
                extracts |= "Answer" >> answer.ptransform
            batches, people, wrong = extracts | beam.FlatMap(
                _finish, reading, export, with_labels
            ).with_outputs("people", "wrong", main="batches")
            batches | "Gather" >> build | "SaveRows" >> beam.Map(save, paths[0])
            (
                people
                | "SumPeople" >> beam.CombinePerKey(sum)
                | beam.MapTuple(_squared)
                | "SumGroups" >> beam.CombinePerKey(sum)
                | beam.MapTuple(lambda group, sums: (group, sums.tolist()))
                | beam.combiners.ToList()
                | "SavePeople" >> beam.Map(save, paths[1])
            )
            wrong | "CountWrong" >> beam.CombineGlobally(sum) | beam.Map(save, paths[2])
        gathered, sums, count = map(io_utils.read_bytes_file, paths)
        if fitted is None:
            reservoir = Reservoir.from_bytes(gathered)
            sample, kept = reservoir.as_sample(), reservoir.kept_shares
        else:
            sample, kept = self.sample_of(Sketch.from_bytes(gathered)), np.ones(1)
        found = _with_people(sample, json.loads(sums), reading.options, kept)
        return Scored(*found, int(count), is_whole=bool((kept == 1).all()))

    def read(
        self,
        pipeline: beam.Pipeline,
        rows: ExampleSplits,
        export: Export | None,
        more: Sequence[str] = (),
    ) -> beam.PCollection:
        """Returns batches of features. Under RAW are the groups, the key and `more` of them."""
        reader = tfxio_utils.get_tfxio_factory_from_artifact(
            rows.examples,
            ["RandomizedThresholdOptimizer"],
            None,
            False,
            constants.ARROW_INPUT_COLUMN,
        )
        sources = [
            pipeline | f"Read[{index}]" >> reader(pattern).BeamSource()
            for index, pattern in enumerate(rows.patterns)
        ]
        started = sources | beam.Flatten() | beam.Map(_start, self.reading, export, more)
        features = extractors.FeaturesExtractor(tfma.EvalConfig(model_specs=[self._spec]))
        return started | "Features" >> features.ptransform

    def extractors(self, path: str, key: str = constants.PREDICTIONS_KEY) -> dict[str, Any]:
        """Returns the stages that run the model at `path`, and put its outputs under `key`."""
        config, base = _model(path, self._spec)
        return {
            "Transform": extractors.TransformedFeaturesExtractor(config, base),
            "Labels": extractors.LabelsExtractor(config),
            "Weights": extractors.ExampleWeightsExtractor(config),
            "Score": extractors.PredictionsExtractor(config, base, output_keypath=(key,)),
        }

    @property
    def _spec(self) -> tfma.ModelSpec:
        spec = tfma.ModelSpec()
        spec.CopyFrom(self.evaluation.model_spec)
        spec.name = ""
        return spec


def _model(path: str, spec: tfma.ModelSpec) -> tuple[tfma.EvalConfig, Any]:
    config = tfma.EvalConfig(model_specs=[spec])
    return config, tfma.default_eval_shared_model(path, eval_config=config)


def _start(
    batch: pa.RecordBatch, reading: Reading, export: Export | None, more: Sequence[str]
) -> dict[str, Any]:
    """Returns TFMA's extracts, and the groups and the key as the examples hold them and as sent."""
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    names = filter(None, [*reading.group_features, reading.key_feature, *more])
    raw = {name: np.full(batch.num_rows, None) for name in names}
    for name in raw.keys() & columns:
        raw[name][:] = one_value_a_row(name, columns[name]).to_pylist()
    # Left to the model, this error would come from TFMA, with the examples quoted in it.
    is_strict = reading.options.unknown_group == "error"
    if export and is_strict and not (known := export.served.policy.known(raw)).all():
        group = {name: raw[name][known.argmin()] for name in reading.group_features}
        raise InputError(
            "The policy has {@unknown_group:error}, so the exported model rejects held-out rows "
            "such as {group!r}. Correct those rows, or pass {@unknown_group:unadjusted}.",
            group=group,
        )
    sent = {name: column.copy() for name, column in raw.items()}
    tensor_inputs = {**reading.tensor_inputs, **(export.tensor_inputs if export else {})}
    for name, dtype in tensor_inputs.items():
        # A tensor cannot leave a row out. An integer has no blank, but such a row is in no figure.
        if (absent := np.array([value is None for value in raw[name]])).any():
            sent[name][absent] = b"" if dtype == tf.string else np.nan if dtype.is_floating else 0
            kind = pa.binary() if dtype == tf.string else pa.from_numpy_dtype(dtype.as_numpy_dtype)
            columns[name] = pa.array([[value] for value in sent[name]], pa.large_list(kind))
    batch = pa.RecordBatch.from_pydict(columns)
    return {constants.ARROW_RECORD_BATCH_KEY: batch, RAW: raw, _SENT: sent}


def _finish(
    extracts: Mapping[str, Any], reading: Reading, export: Export | None, with_labels: bool
) -> Iterator[Any]:
    """Yields a batch for the sketch or the sample, its people, and the count of wrong answers."""
    raw, sent = ({n: c.ravel().tolist() for n, c in extracts[k].items()} for k in (RAW, _SENT))
    options, key = reading.options, reading.key_feature
    scores = reading.scores_in(extracts[constants.PREDICTIONS_KEY])
    weights, zeros = reading.weights_in(extracts, len(scores)), np.zeros(len(scores))
    labels = reading.labels_in(extracts, scores) if with_labels else zeros
    groups = {name: raw[name] for name in reading.group_features}
    encoded = read_groups(groups, reading.group_features, options.regrouping)
    if options.outcome.scale.needs_all_rows:
        reservoir = Reservoir()
        rows = Rows.read(scores, encoded, options.outcome, labels=labels, sample_weight=weights)
        reservoir.add(rows.sample())
        yield reservoir
    else:
        yield pa.RecordBatch.from_pydict(
            {_SCORE: scores, _LABEL: labels, _WEIGHT: weights, **groups}
        )
    if key:
        yield from _people(
            encoded, raw[key], weights, zeros if options.outcome.scale.needs_all_rows else labels
        )
    if export:
        served, answers = export.served, extracts[_ANSWERS]
        # TFMA drops the name of a lone output.
        answers = answers if isinstance(answers, Mapping) else {served.score.output: answers}
        wrong = served.wrong_rows(scores, [sent[n] for n in groups], sent.get(key), answers)
        yield TaggedOutput("wrong", int(np.any(list(wrong.values()), axis=0).sum()))


def _merged(reservoirs: Iterable[Reservoir]) -> Reservoir:
    merged = Reservoir()
    for each in reservoirs:
        merged.merge(each)
    return merged


def _of_output(value: Any, plot: PlotKey) -> Any:
    return value.get(plot.output) if plot.output and isinstance(value, Mapping) else value


def _people(
    encoded: Groups, keys: list[Any], weights: Floats, labels: Floats
) -> Iterator[TaggedOutput]:
    """Yields (group, key) for each row, with its weight in all, for label 1 and for label 0."""
    weights = np.column_stack([np.ones_like(labels), labels, 1 - labels]) * weights[:, None]
    for code, key, own in zip(encoded.codes, keys, weights, strict=True):
        if (group := encoded.levels[code]) is not None:
            # A row with no key is a person of its own.
            has_key = key != b"" and not is_missing(key)
            person = parts_of(group), key if has_key else uuid.uuid4().bytes
            yield TaggedOutput("people", (person, np.append(own, has_key)))


def _squared(person: tuple[Any, Any], sums: Floats) -> tuple[Any, Floats]:
    return person[0], np.stack([sums, sums**2])


def _with_people(
    sample: Sample, people: list[Any], options: Options, kept: Floats
) -> tuple[Sample, bool]:
    """Gives each group the size (Σ w)² / Σ w², where w is the weight of one person's rows.

    Where only the share `kept` of its rows are in the sample, the variance of that draw is added.
    """
    by_group = {tuple(parts): sums for parts, sums in people}
    if not by_group or not sample.groups:
        return sample, False
    sums, squares = np.stack([by_group[parts_of(group)] for group in sample.groups], axis=-1)
    # A sketch takes the size for one label to be that label's share of the whole size. So where
    # error rates are compared, the whole size must be small enough for each of the two labels.
    rates = slice(3 if options.fairness.error_rates else 1)
    with np.errstate(invalid="ignore"):
        sizes = np.nanmin(sums[0] * sums[rates] / squares[rates], axis=0)
    sizes = np.where(kept < 1, 1 / (1 / sizes + (1 - kept) / sample.effective_rows), sizes)
    return dataclasses.replace(sample, effective_rows=sizes), bool(sums[3].any())


def _one_number_per_row(what: str, values: Any, rows: int) -> np.ndarray:
    is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    # Of two columns, as for one-hot labels, column 1 is the positive class.
    if not is_numeric or values.shape not in ((rows,), (rows, 1), (rows, 2)):
        raise InputError(
            "Each held-out example needs one numeric {what}, under the key that the evaluation's "
            "ModelSpec names; got {values!r}. Fill it in, or leave {@examples} out."
        )
    return values.reshape(rows, -1)[:, -1].astype(np.float64)


def save(value: Any, path: str) -> None:
    """Writes rows, or values as JSON, for the executor to read once Beam is done."""
    is_rows = isinstance(value, Sketch | Reservoir)
    io_utils.write_bytes_file(path, value.to_bytes() if is_rows else json.dumps(value).encode())
