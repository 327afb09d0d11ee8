"""Adds the Evaluator's slices up into a sketch, with each group's size and the rows left out."""

from __future__ import annotations

import collections
import dataclasses
import math
from typing import Any

import numpy as np

from rto_tf.core.data.groups import Groups, parts_of, read_groups
from rto_tf.core.data.regrouping import Regrouping
from rto_tf.core.messages import InputError, shown, warn
from rto_tf.core.options import Options
from rto_tf.core.sketch import Histogram, Sketch
from rto_tf.core.types import Floats, Group
from tfx_components import eval_config
from tfx_components.advice import ConfigLine
from tfx_components.histograms import Plot, check_plot, empty_sketch, histogram_of
from tfx_components.slices import PlotKey, Slice


@dataclasses.dataclass(frozen=True)
class Reading:
    """How slices are read: which plot, the feature that weights rows, and what scores mean."""

    plot: PlotKey
    weight_key: str
    options: Options
    line: ConfigLine

    def sketch(self, overall: Slice | None, slices: list[Slice]) -> Sketch:
        """Returns the sketch of the slices on the group features, which are of raw values."""
        scale, regrouping = self.options.scale, self.options.regrouping
        dtypes = self._encoded(slices, regrouping.bands_alone()).dtypes
        slices = self._without_repeats(slices)
        for group, members in self._by_group(slices, regrouping).items():
            pairs = zip(self.line.features, parts_of(group), strict=True)
            name = ", ".join(f"{feature}={shown(value)}" for feature, value in pairs)
            check_plot(self._plot_of(members), scale, name, self.line)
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
        missing = self._missing(overall, list(histograms.values()))
        empty = empty_sketch(slices[0].plots[self.plot], scale, regrouping)
        return empty.with_histograms(histograms, self.line.features, dtypes, *missing)

    def _encoded(self, slices: list[Slice], regrouping: Regrouping) -> Groups:
        features = self.line.features
        columns = {name: [found.values[k] for found in slices] for k, name in enumerate(features)}
        try:
            return read_groups(columns, features, regrouping)
        except InputError as error:
            raise InputError(
                "The Evaluator's slices on {@group_features} {features!l} make no groups. {error}",
                features=features,
                error=error,
            ) from None

    def _by_group(self, slices: list[Slice], regrouping: Regrouping) -> dict[Group, list[Slice]]:
        encoded, members = self._encoded(slices, regrouping), collections.defaultdict(list)
        for found, code in zip(slices, encoded.codes, strict=True):
            if (group := encoded.levels[code]) is not None and found.plots[self.plot].total:
                members[group].append(found)
        return members

    def _plot_of(self, slices: list[Slice]) -> Plot:
        return Plot.joined([found.plots[self.plot] for found in slices])

    def _histogram_of(self, slices: list[Slice]) -> Histogram:
        rows, weight_squares = np.sum([self._sizes(found) for found in slices], axis=0)
        return histogram_of(self._plot_of(slices), self.options.scale, rows, weight_squares)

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
                total=total,
                rows=rows,
                line=self.line.but(two_columns=True).message,
            )
        return np.array([round(total), total])

    def _missing(self, overall: Slice | None, groups: list[Histogram]) -> tuple[float, float]:
        """Returns the number and the weight of the rows that are in no group."""
        if overall is None:
            warn(
                "The evaluation has no overall slice, so rows with no group go uncounted. Add "
                "tfma.SlicingSpec() to `eval_config.slicing_specs`."
            )
            return 0.0, 0.0
        total = overall.plots[self.plot].total
        weight = total - sum(float(group.weights.sum()) for group in groups)
        rows = self._sizes(overall)[0] - sum(group.rows for group in groups)
        if rows < 0 or weight < -1e-6 * total:
            raise InputError(
                "The groups hold more rows than the whole evaluation, so some rows have several "
                "values for {features!l}. Pass {@group_features} with one value per row.",
                features=self.line.features,
            )
        return (0.0, 0.0) if rows == 0 or weight < 1e-9 * total else (rows, weight)


def _spelled(value: Any) -> str | None:
    is_whole = isinstance(value, float) and value.is_integer()
    return None if value is None else str(int(value) if is_whole else value)
