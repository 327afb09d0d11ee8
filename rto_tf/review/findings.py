"""From each group's sums to a `Measurement`: every figure, or the reason why there is none."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from rto_tf.base.messages import Message, listing, warn
from rto_tf.base.types import Bools, Floats, Group
from rto_tf.data.sample import FEW_ROWS, Sample
from rto_tf.review.limits import no_ratio
from rto_tf.review.measurement import GroupMeasurement, Measurement, OutcomeMeasurements
from rto_tf.stats.comparison import Comparison, MeasureSettings, Rates
from rto_tf.stats.errors import Calibration, error_table
from rto_tf.stats.gaps import Distances
from rto_tf.stats.significance import against_reference
from rto_tf.stats.sums import ERROR_RATES, Means, Predictions, Sums

T = TypeVar("T")

_NEED_LABELS = ("true_positive_rate_gap", "false_positive_rate_gap", "accuracy", "error")
_OF_ALL_OUTCOMES = ("rows", "effective_rows", "share", "left_out", "accuracy")
_CORRECTION = (
    "In the figures for errors, each labelled row also stands for unlabelled rows of the same "
    "group and answer. This assumes that labels are missing at random among such rows."
)
# Cochran's rule: a mean is near enough to normal once n is over 25 times the skewness squared.
_MOST_SKEW = 1 / 25


def measurement_of(
    sums: Sums,
    settings: MeasureSettings,
    by: Mapping[str, Sums] = {},
    distributed: Predictions | None = None,
) -> Measurement:
    """Returns the measurement of some sums, and of those `by` other attributes.

    Given `distributed`, the outcomes behind the sums, whole distributions are compared too.
    """
    if sums.classes:
        return _of_several(sums, settings, by)
    plain, decides = sums.means["rate"], settings.outcome.decides
    total, is_left_out = float(plain.weights.sum()), settings.left_out(plain.weights)
    means, fault = dict(sums.corrected), fault_of_labels(sums, settings)
    labelled = float(sums.means["quality"].weights.sum()) if "quality" in means else 0.0
    if not labelled or sums.hides_error:
        means = {"rate": plain}
    strata = settings.strata(sums.groups, sums.features, is_left_out)
    chosen = settings.marks_reference(sums.groups, sums.features)
    ungrouped = sums.ungrouped.corrected if sums.ungrouped else {}
    rates: dict[str, Rates] = {
        n: Rates.of(n, means[n], strata, settings, chosen, ungrouped.get(n))
        for n in ("rate", *ERROR_RATES)
        if n in means
    }
    comparisons: dict[str, Comparison] = {each.name: each for each in rates.values()}
    if distributed:
        own = Distances.of(distributed, strata, settings, chosen)
        comparisons["distribution"] = dataclasses.replace(own, sizes=plain.sizes)

    found: dict[str, float | str] = dict.fromkeys(_NEED_LABELS, fault or "")
    found |= _comparisons(sums, rates["rate"], settings, is_left_out)
    found["rate"] = plain.overall if total else "no row has a group"
    if not fault:
        found |= {f"{n}_gap": _gap(rates[n], found["gap"]) for n in ERROR_RATES if n in rates}
        quality = means["quality"].overall if "quality" in means else "buckets hide a part of it"
        found[settings.quality_name] = quality
    figures: dict[str, Any] = {n: None if isinstance(v, str) else v for n, v in found.items()}
    compared = sum(float(plain.weights[groups].sum()) for groups in rates["rate"].comparable())
    return Measurement(
        **figures,
        confidence=settings.confidence,
        approximate=not decides or not np.allclose(plain.sizes, plain.rows, 1e-9),
        rows=_counts(plain.rows.sum(keepdims=True))[0],
        missing_rows=_counts(np.array([sums.missing_rows]))[0],
        missing_share=sums.missing_weight / (sums.missing_weight + total or 1),
        missing_rate=ungrouped["rate"].overall if ungrouped else None,
        compared_share=round(compared / (sums.missing_weight + total or 1), 12),
        unlabelled_share=round(1 - labelled / (total or 1), 12) + 0.0,
        label_correction=_CORRECTION if labelled and sums.corrected is not sums.means else None,
        group_features=sums.features,
        groups=_groups(sums, means, rates, settings, is_left_out),
        by=_by_feature(by, settings),
        reasons={name: why for name, why in found.items() if why and isinstance(why, str)},
        settings=settings,
        comparisons=comparisons,
    )


def _by_feature(by: Mapping[str, Sums], settings: MeasureSettings) -> dict[str, Measurement]:
    """Measures each feature of a cross alone. Strata and the fit belong to the cross."""
    alone = dataclasses.replace(settings, within=(), fitted_here=False)
    return {name: measurement_of(each, alone) for name, each in by.items()}


def _of_several(sums: Sums, settings: MeasureSettings, by: Mapping[str, Sums]) -> Measurement:
    """Measures each tier, class and cutoff as a yes or no, and takes the worst of their figures."""
    others = _by_feature(by, settings)

    def parts(kind: str) -> list[Measurement]:
        found = map(measurement_of, getattr(sums, kind), getattr(settings, kind))
        return [
            dataclasses.replace(each, by={n: getattr(o, kind)[c] for n, o in others.items()})
            for c, each in enumerate(found)
        ]

    classes, cuts = (
        OutcomeMeasurements(settings.outcome.names, parts("classes")),
        tuple(parts("cuts")),
    )
    whole = measurement_of(dataclasses.replace(sums, classes=(), cuts=()), settings)
    compared, figures = cuts or classes, dict[str, Any]()
    reasons = {n: why for n, why in whole.reasons.items() if n in ("accuracy", "error")}
    for name, worst in {"gap": max, "gap_bound": max, "ratio": min, "ratio_bound": min}.items():
        known = [value for each in compared if (value := getattr(each, name)) is not None]
        lacking = next((each for each in compared if name in each.reasons), None)
        if worst is min and not cuts:
            reasons[name] = "classes have no order, so each has a ratio of its own"
        elif lacking and (not known or name.endswith("bound")):
            reasons[name] = lacking.reasons[name] + f" {lacking.settings.part}" * bool(known)
        figures[name] = None if name in reasons else worst(known)
    for name in ("rate", *_NEED_LABELS[:2]):
        figures[name], reasons[name] = None, "each outcome has its own"
    blank: Any = dict.fromkeys(("yeses", "rate", "interval", "ratio"))
    widest = max(compared, key=lambda each: each.gap or 0)
    return dataclasses.replace(
        whole,
        **figures,
        groups={
            group: GroupMeasurement(
                **{name: getattr(own, name) for name in _OF_ALL_OUTCOMES},
                **blank,
                intervals={},
                shares=dict(
                    zip(classes.names, (c.groups[group].rate for c in classes), strict=True)
                ),
            )
            for group, own in whole.groups.items()
        },
        by=others,
        missing_rate=None,
        reasons=reasons,
        classes=classes,
        cuts=cuts,
        comparisons={"rate": widest.comparisons["rate"]},
        graded=tuple(each.comparisons["rate"] for each in compared),
    )


def fault_of_labels(sums: Sums, settings: MeasureSettings) -> str | None:
    """Says why the labels cannot show the errors of every group that is compared, if that is so."""
    if "quality" not in sums.means:
        return "the rows have no labels"
    if not sums.means["quality"].weights.any():
        return "no row has a label"
    cells = sums.unlabelled & ~settings.left_out(sums.means["rate"].weights)[:, None]
    if not cells.any():
        return None
    cell = int(cells.any(axis=0).argmax())
    groups = listing([sums.groups[k] for k in np.flatnonzero(cells[:, cell])])
    outcome, (answer, is_changed) = settings.outcome, divmod(cell, 2)
    rows = f" whose decision the policy turns to {1 - answer}"
    rows = rows if is_changed else f" with the decision {answer}"
    if cells.shape[1] > 4 or outcome.several:
        name = outcome.title(answer) if outcome.several else f"outcome {answer}"
        rows = f" that the policy moves out of {name}" if is_changed else f" in {name}"
    return f"in {groups} no row{rows * outcome.decides} has a label"


def _comparisons(
    sums: Sums, rates: Rates, settings: MeasureSettings, left_out: Bools
) -> dict[str, float | str]:
    """Returns the gap, the ratio and their bounds, each as a figure or as a reason."""
    if not rates.comparable():
        why = "no stratum holds two groups"
        if len(sums.groups) < 2:
            why = "the rows hold fewer than two groups"
        elif np.count_nonzero(~left_out) < 2:
            why = f"fewer than two groups have {settings.min_share * 100:g}% of the rows or more"
        elif rates.chosen is not None:
            why = "no group can be compared with the reference"
        return dict.fromkeys(("gap", "gap_bound", "ratio", "ratio_bound"), why)
    ratio, no_bound = rates.ratio, ""
    if not (settings.held_out or settings.fitted_here):
        no_bound = "the rows are not known to be held out"
    elif not rates.has_bound:
        lacking = listing([sums.groups[k] for k in np.flatnonzero(rates.lacking & ~left_out)])
        no_bound = f"there is no interval for {lacking}"
    ratio_bound = None if no_bound else rates.ratio_bound
    return {
        "gap": rates.gap,
        "gap_bound": no_bound or (rates.widest or (math.nan,))[0],
        "ratio": no_ratio(rates) if ratio is None else ratio,
        "ratio_bound": no_bound or (no_ratio(rates) if ratio_bound is None else ratio_bound),
    }


def _gap(rates: Rates, plain_gap: float | str) -> float | str:
    if isinstance(plain_gap, str):
        return plain_gap
    if not rates.has_gap:
        who = (
            "fewer than two groups have"
            if rates.chosen is None
            else "the reference or all the others lack"
        )
        return f"{who} rows labelled {int(rates.name == ERROR_RATES[0])}"
    return rates.gap


def _groups(
    sums: Sums,
    means: Mapping[str, Means],
    compared: Mapping[str, Rates],
    settings: MeasureSettings,
    left_out: Bools,
) -> dict[Group, GroupMeasurement]:
    if not sums.groups:
        return {}
    plain, rates, outcome = means["rate"], compared["rate"], settings.outcome
    has_intervals = settings.held_out or settings.fitted_here
    columns: dict[str, list[Any]] = {
        "rows": _counts(plain.rows),
        "effective_rows": listed(plain.sizes),
        "share": listed(plain.weights / plain.weights.sum()),
        "yeses": listed(
            (plain.weights * plain.values).round(9) if outcome.decides else plain.rows * np.nan
        ),
        "ratio": listed(rates.ratios),
        "left_out": left_out.tolist(),
        "is_reference": (rates.references == np.arange(len(left_out))).tolist(),
    }
    columns |= {name: listed(values) for name, values in against_reference(plain, rates).items()}
    estimates, ends = {"rate": (plain.values, *rates.interval)}, {}
    if ERROR_RATES[0] in means:
        estimates |= error_table(means, compared)
        columns["positives"], columns["negatives"] = (_counts(means[n].rows) for n in ERROR_RATES)
    for name, (values, *interval) in estimates.items():
        columns[name] = listed(values)
        ends[name] = _intervals(*interval) if has_intervals else [None] * len(values)
    columns["interval"] = ends["rate"]
    columns["intervals"] = list(by_group(dict, sums.groups, ends).values())
    if "quality" in means:
        columns[settings.quality_name] = listed(means["quality"].values)
    return by_group(GroupMeasurement, sums.groups, columns)


def by_group(
    kind: Callable[..., T], groups: Iterable[Group], columns: Mapping[str, list[Any]]
) -> dict[Group, T]:
    """Returns each group's figures, given a list of values for each name."""
    rows = zip(groups, *columns.values(), strict=True)
    return {group: kind(**dict(zip(columns, row, strict=True))) for group, *row in rows}


def _intervals(*ends: Floats) -> list[tuple[Any, ...] | None]:
    """Returns each group's (low, high), or None."""
    pairs = zip(*map(listed, ends), strict=True)
    return [None if None in pair else pair for pair in pairs]


def listed(values: Floats) -> list[float | None]:
    """Returns plain numbers, with None for one that is not known."""
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _counts(values: Floats) -> list[int | None]:
    return [None if value is None else round(value) for value in listed(values)]


def doubts_of_bounds(
    outcomes: Predictions, settings: MeasureSettings, in_units: bool
) -> tuple[Message, ...]:
    """Warns where a few rows dominate a group, by weight or, for a gap `in_units`, by value.

    The bounds then rest on an approximation that does not hold. It returns what it warned of.
    """
    sample = outcomes.sample
    causes = {"a few rows carry most of the weight": _has_heavy_weights(sample)}
    if in_units:
        causes |= _faults_of_means(outcomes)
    for cause, found in causes.items():
        if len(places := np.flatnonzero(found & ~settings.left_out(sample.totals))):
            doubt = Message(
                "The bound on the gap is unreliable here: in {groups!l}, {cause}, so the true gap "
                "can exceed the bound more often than stated. Use more rows, or cap the largest "
                "values or weights.",
                groups=[sample.groups[k] for k in places],
                cause=cause,
            )
            warn(doubt)
            return (doubt,)
    return ()


def _has_heavy_weights(sample: Sample) -> Bools:
    uneven = sample.effective_rows < sample.rows / 4
    if sample.bucketing is not None or sample.weights is None or not uneven.any():
        return uneven & (sample.effective_rows < FEW_ROWS)
    shares = sample.weights / sample.totals[sample.codes]
    each = shares if sample.counts is None else shares / sample.counts
    squares, cubes = (np.bincount(sample.codes, shares * each**power) for power in (1, 2))
    return uneven & (cubes**2 > _MOST_SKEW * squares**3)


def _faults_of_means(outcomes: Predictions) -> dict[str, Bools]:
    sample = outcomes.sample
    means = sample.group_means(outcomes.values)
    deviations: Floats = outcomes.values - means[sample.codes]
    spreads = np.sqrt(sample.group_means(deviations**2))
    # Values that differ by rounding alone have no skew to speak of.
    spreads[spreads <= 1e-12 * abs(means)] = np.inf
    deviations /= spreads[sample.codes]
    skews = sample.group_means(deviations**2 * deviations)
    sizes = sample.sizes("rate")
    is_small = (sizes > 1.5) & (sizes < FEW_ROWS)
    return {
        "a few extreme values dominate the mean": skews**2 > _MOST_SKEW * sizes,
        "a few equal values hide how far others may lie": np.isinf(spreads) & is_small,
    }


# The sums for the groups as given, under None, and for each feature of a cross under its name.
Tallies = dict[str | None, Sums]


def measurement_with_doubts(
    tallies: Tallies,
    settings: MeasureSettings,
    doubts: tuple[Message, ...],
    label_doubt: Message | None,
    calibration: Calibration | None,
) -> Measurement:
    """Returns `measurement_from` the sums, with what only the rows themselves could show."""
    measurement = measurement_from(tallies, settings).doubting_labels(label_doubt)
    return dataclasses.replace(measurement.doubting(doubts), calibration=calibration)


def measurement_from(tallies: Tallies, settings: MeasureSettings) -> Measurement:
    """Returns the measurement of the groups as given, and of each feature of a cross."""
    return measurement_of(tallies[None], settings, {n: sums for n, sums in tallies.items() if n})
