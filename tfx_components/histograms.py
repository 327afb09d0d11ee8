"""Adds the Evaluator's histograms up into a sketch, or says why they will not do."""

import collections
import dataclasses
import math
from typing import Any

import numpy as np

from rto_tf.base.messages import InputError, Message, shown, warn
from rto_tf.base.types import Floats, Group
from rto_tf.data.groups import Groups, parts_of, read_groups
from rto_tf.data.outcomes import Outcome
from rto_tf.data.regrouping import Regrouping
from rto_tf.data.scales import ROUNDING
from rto_tf.policy.options import Options
from rto_tf.policy.sketch import Histogram, Sketch
from tfx_components import eval_config
from tfx_components.eval_config import BUCKETS, PROBABILITY_RANGE, ConfigLine
from tfx_components.slices import Plot, PlotKey, Slice

# A group may have this share of its weight in the overflow buckets; any less gets a warning.
MOST_OVERFLOW = 0.01
# Past this logit a probability is within one bucket's width of 0 or 1, so overflow loses nothing.
CERTAIN_LOGIT = math.log(BUCKETS)


@dataclasses.dataclass(frozen=True)
class SliceReader:
    """How slices are read: which plot, the feature that weights rows, and what scores mean."""

    plot: PlotKey
    weight_key: str
    options: Options
    line: ConfigLine

    def sketch(self, overall: Slice, slices: list[Slice]) -> Sketch:
        """Returns the sketch of the slices on the group features, which are of raw values."""
        outcome, regrouping = self.options.outcome, self.options.regrouping
        dtypes = _encoded(slices, self.line.features, regrouping.bands_alone()).dtypes
        slices = self._without_repeats(slices)
        for group, members in self._by_group(slices, regrouping).items():
            pairs = zip(self.line.features, parts_of(group), strict=True)
            name = ", ".join(f"{feature}={shown(value)}" for feature, value in pairs)
            _check_plot(self._plot_of(members), outcome, name, self.line)
        # A sketch holds bands, and leaves the merging of names until it is read.
        histograms = {
            group: self._histogram_of(members)
            for group, members in self._by_group(slices, regrouping.bands_alone()).items()
        }
        if not histograms:
            raise InputError(
                "No evaluated row has both a value for {features!l} and a weight above 0. Check "
                "the examples and the ModelSpec's `example_weight_key`.",
                features=self.line.features,
            )
        missing = self._missing(overall, slices)
        empty = _empty_sketch(slices[0].plots[self.plot], outcome, regrouping)
        return empty.with_histograms(histograms, self.line.features, dtypes, *missing)

    def _by_group(self, slices: list[Slice], regrouping: Regrouping) -> dict[Group, list[Slice]]:
        encoded = _encoded(slices, self.line.features, regrouping)
        members = collections.defaultdict(list)
        for found, code in zip(slices, encoded.codes, strict=True):
            if (group := encoded.levels[code]) is not None and found.plots[self.plot].total:
                members[group].append(found)
        return members

    def _plot_of(self, slices: list[Slice]) -> Plot:
        """Returns the plot of the rows of several slices. A bucket may come more than once."""
        plots = [found.plots[self.plot] for found in slices]
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(plot, name) for plot in plots])
            for name in ("numbers", "weights", "scores", "labels")
        }
        return dataclasses.replace(plots[0], **joined)

    def _histogram_of(self, slices: list[Slice]) -> Histogram:
        rows, weight_squares = np.sum([self._sizes(found) for found in slices], axis=0)
        plot, outcome = self._plot_of(slices), self.options.outcome
        scores = np.clip(plot.scores, *outcome.scale.domain)
        labels = np.clip(plot.labels, 0, 1) if outcome.decides else plot.labels
        return Histogram(plot.weights, scores, labels, rows, weight_squares)

    def _without_repeats(self, slices: list[Slice]) -> list[Slice]:
        """A `feature_values` slice repeats a group, as the number 1 beside the text "1"."""
        distinct: dict[tuple[str | None, ...], Slice] = {}
        for found in slices:
            first = distinct.setdefault(tuple(map(_spelled, found.values)), found)
            totals = (each.plots[self.plot].total for each in (first, found))
            if not math.isclose(*totals, rel_tol=1e-6):
                raise InputError(
                    "The evaluation has two different slices for {name}. Give each group feature "
                    "one type in all the examples.",
                    name=found.name,
                )
        return list(distinct.values())

    def _sizes(self, found: Slice) -> Floats:
        """Returns a slice's rows and its Σ weight², each NaN if it is not known."""
        total = found.plots[self.plot].total
        rows = found.metrics.get(eval_config.ROWS, math.nan)
        if self.plot.weighted and self.weight_key:
            name = f"{eval_config.WEIGHTED_MEAN_WEIGHT}:{self.weight_key}"
            # TFMA sums this in float32, which must not make the effective size exceed the rows.
            squares = max(found.metrics.get(name, math.nan) * total, total * total / rows)
            return np.array([rows, squares])
        if abs(total - rows) > 0.5 + 1e-6 * total:
            raise InputError(
                "The histogram of {name} holds {total:,.0f} scores for {rows:,.0f} rows, so the "
                "model's output is not one score per row. If it is two class probabilities, give "
                "the Evaluator {line}.",
                name=found.name,
                line=self.line.replace(two_columns=True),
            )
        return np.array([round(total), total])

    def _missing(self, overall: Slice, slices: list[Slice]) -> tuple[float, float]:
        """Returns the number and the weight of the rows that are in no group."""
        whole, parts = overall.plots[self.plot], self._plot_of(slices)
        weight = whole.total - parts.total
        rows = self._sizes(overall)[0] - sum(self._sizes(found)[0] for found in slices)
        # Bucket by bucket, so that rows in two groups cannot make up for rows in none.
        held, grouped = (np.bincount(p.numbers, p.weights, p.count + 2) for p in (whole, parts))
        if rows < 0 or held.shape != grouped.shape or (grouped > held * (1 + 1e-6)).any():
            raise InputError(
                "The groups hold more rows than the whole evaluation, so some rows have several "
                "values for {features!l}. Pass {@group_features} with one value per row.",
                features=self.line.features,
            )
        return (0.0, 0.0) if rows == 0 or weight < 1e-9 * whole.total else (rows, weight)


def with_a_group(
    slices: list[Slice], features: tuple[str, ...], regrouping: Regrouping
) -> list[Slice]:
    """Leaves out the slices of a value that means no group, such as empty text or NaN."""
    encoded = _encoded(slices, features, regrouping)
    return [s for s, k in zip(slices, encoded.codes, strict=True) if encoded.levels[k] is not None]


def _encoded(slices: list[Slice], features: tuple[str, ...], regrouping: Regrouping) -> Groups:
    columns = {name: [found.values[k] for found in slices] for k, name in enumerate(features)}
    try:
        return read_groups(columns, features, regrouping)
    except InputError as error:
        raise InputError(
            "The Evaluator's slices on {@group_features} {features!l} make no groups. {error}",
            error=error,
        ) from None


def _spelled(value: Any) -> str | None:
    is_whole = isinstance(value, float) and value.is_integer()
    return None if value is None else str(int(value) if is_whole else value)


def _empty_sketch(plot: Plot, outcome: Outcome, regrouping: Regrouping) -> Sketch:
    """Returns a sketch whose buckets are as wide as a plot's, so that it knows how exact it is."""
    count, ends = min(plot.count, BUCKETS), (plot.left, plot.right)
    if outcome.scale.bounded:
        low, high = ends = outcome.scale.domain
        count = max(round(min(count * (high - low) / (plot.right - plot.left), BUCKETS)), 1)
    missing = regrouping.missing_values
    return Sketch(outcome.scale.name, ends, count, regroup=regrouping, missing_values=missing)


def _check_plot(plot: Plot, outcome: Outcome, group: str, line: ConfigLine) -> None:
    """Refuses scores or labels that do not suit the scale, or that the buckets do not resolve."""
    least, most = plot.scores.min(), plot.scores.max()
    if least < outcome.scale.accepted[0] or most > outcome.scale.accepted[1]:
        likelier = outcome.scale.likelier_kind(least, most)
        line = line.replace(score_type=likelier.name, score_range=... if likelier.ranged else None)
        raise InputError(
            "Scores must lie in [{ends[0]:g}, {ends[1]:g}] for {@score_type:{kind}}, but buckets "
            "of {group} average from {least:.4g} to {most:.4g}. {advice} Tell the Evaluator too: "
            "{line}.",
            ends=outcome.scale.domain,
            kind=outcome.scale.name,
            advice=outcome.scale.advice(least, most),
        )
    needs_another_range = outcome.scale.usual_range not in (None, PROBABILITY_RANGE)
    if needs_another_range and (plot.left, plot.right) == PROBABILITY_RANGE:
        raise InputError(
            "The histogram covers [0, 1], as for probabilities, so with {@score_type:{kind}} the "
            "scores pile into its overflow buckets. Give the Evaluator {line}.",
            kind=outcome.scale.name,
        )
    if outcome.decides and (abs(plot.labels - 0.5) > 0.5 + ROUNDING).any():
        raise InputError(
            "Labels must be 0 or 1, but buckets of {group} average from {least:.4g} to {most:.4g}. "
            "Point the ModelSpec's `label_key` at a 0/1 feature, or pass {@score_type:regression}.",
            least=plot.labels.min(),
            most=plot.labels.max(),
        )
    _check_overflow(plot, outcome, group, line)


def _check_overflow(plot: Plot, outcome: Outcome, group: str, line: ConfigLine) -> None:
    low, high = (-CERTAIN_LOGIT, CERTAIN_LOGIT) if outcome.scale.logistic else outcome.scale.domain
    below = (plot.numbers == 0) & (plot.left > low)
    above = (plot.numbers == plot.count + 1) & (plot.right < high)
    share = plot.weights[below | above].sum() / plot.total
    if not share:
        return
    if outcome.scale.usual_range is None:
        least, most = plot.scores.min(), plot.scores.max()
        margin = (max(most, plot.right) - min(least, plot.left)) / 2
        # Rounded finely enough to keep the margin, however far from 0 the scores lie.
        digits = 1 - math.floor(math.log10(margin))
        ends = (least - margin, most + margin)
        line = line.replace(score_range=tuple(round(float(end), digits) for end in ends))
    message = Message(
        "{share:.2%} of the scores of {group} lie in the overflow buckets, outside the histogram's "
        "range [{plot.left:g}, {plot.right:g}]. Widen it: give the Evaluator {line}."
    )
    if share > MOST_OVERFLOW:
        raise InputError(message)
    warn(message)
