"""`rto-tf measure`."""

import dataclasses
import datetime
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import click
import numpy as np

from rto_tf.base.messages import InputError, warn
from rto_tf.base.types import Floats
from rto_tf.cli import flags, verdicts
from rto_tf.cli.roles import ColumnFlags, Roles
from rto_tf.cli.scored import MAX_EXACT_ROWS, FileBatch, ScoredFile, open_scored
from rto_tf.cli.verdicts import Recorded, command_line, evidence_of, print_answers
from rto_tf.data.inputs import are_counts
from rto_tf.data.scales import LARGEST
from rto_tf.policy.criteria import CRITERIA
from rto_tf.policy.options import DECLARATIONS, Options
from rto_tf.review.judge import judge
from rto_tf.review.log import LogAccumulator
from rto_tf.review.measure import (
    MeasureAccumulator,
    MeasureJob,
    at_the_median,
    decisions_by,
    settings_for,
)
from rto_tf.review.measurement import Measurement
from rto_tf.review.periods import Every, Log
from rto_tf.review.predicted import in_order
from rto_tf.review.verdict import check_limits

# Until the median is known, any score is accepted.
_ANY_SCORE = {"score_type": "points", "score_range": (-LARGEST, LARGEST), "cutoff": 0.0}


def _cutoff(value: str) -> float | str:
    return value if value == "median" else click.FLOAT(value)


@click.command(cls=Recorded)
@flags.file
@click.option(
    "--decision",
    metavar="COLUMN",
    help="The decisions that were made. For classes, add --outcome-names.",
)
@click.option(
    "--positive-decision",
    multiple=True,
    metavar="VALUE",
    help="The decision that means yes, if it is not 1. May be repeated.",
)
@click.option(
    "--ordered", is_flag=True, help="The decisions are tiers, in the order of --outcome-names."
)
@click.option(
    "--score",
    multiple=True,
    metavar="COLUMN",
    help="The model's scores, in place of --decision. For classes, repeat it for each class.",
)
@flags.groups
@flags.label
@flags.positive_label
@flags.weight
@click.option("--count", metavar="COLUMN", help="How many people each row stands for.")
@flags.person
@click.option(
    "--cutoff",
    type=_cutoff,
    multiple=True,
    metavar="[median|NUMBER]",
    help="A score above this is a yes. With median, the scores may have any range. "
    "Several cutoffs make tiers.",
)
@flags.declare(
    "score_type",
    "score_range",
    "outcome_names",
    "favourable",
    "bands",
    "merge",
    "missing_values",
    "within",
)
@flags.reference
@flags.min_share
@flags.confidence
@flags.max_gap
@click.option(
    "--criterion",
    type=click.Choice(DECLARATIONS["criterion"].words),
    default=Options.criterion,
    show_default=True,
    help="What --max-gap is the gap in.",
)
@flags.min_ratio
@flags.min_compared_share
@click.option(
    "--time",
    metavar="COLUMN",
    help="When each decision was made. Limits then apply to the last period that has ended.",
)
@click.option("--every", type=click.Choice(get_args(Every)), help="The period, for --time.")
@click.option("--time-format", metavar="FORMAT", help="How dates are written, such as %d/%m/%Y.")
@click.option(
    "--as-of",
    type=click.DateTime(["%Y-%m-%d"]),
    metavar="YYYY-MM-DD",
    help="Judge the log as on this day, and not today.",
)
@verdicts.output_flags
@flags.of_files
def measure(
    file: Path, every: Every | None, confidence: float, min_share: float, **given: Any
) -> None:
    """Measure how the decisions or the scores in FILE differ between groups.

    It needs no policy. With several --group columns, it measures each one and their cross. The
    exit code is 0 if every limit is met, 1 if one is breached or undecided, and 2 for bad input.

    \b
    Example:
      rto-tf measure hiring.csv --decision outcome --positive-decision Hired --group sex
    """
    output = verdicts.Output.take(given)
    limits = {name: given.pop(name) for name in ("max_gap", "min_ratio", "min_compared_share")}
    _check_flags(given, every, limits["max_gap"])
    as_of, criterion = given.pop("as_of"), given.pop("criterion")
    if given.pop("ordered"):
        given |= in_order(given)
        given["cutoff"] = tuple(given["cutoff"])
    elif given["decision"] and given["outcome_names"]:
        given["score_type"] = "multiclass"
    is_median = given["cutoff"] == ("median",)
    stated = dict(given)
    options = flags.take({**given, **(_ANY_SCORE if is_median else {})})
    reading = ColumnFlags.take(given, labels_may_lack=True)
    check_limits(options, **limits)
    flags.check_distinct(output.html, "--html", file)
    roles, evidence = Roles.of(reading, options, None), {}
    settings = confidence, min_share, is_median, roles.reference(given["reference"])
    settings_for(options, True, confidence, min_share)
    with open_scored(file, reading, options) as scored:
        scored.require_rows()
        print_answers(scored, roles, reading)
        if is_median:
            options = flags.take({**stated, **_median(scored, roles, given["score_type"], as_of)})
        job = _job(options if is_median else scored.options, reading, *settings)
        result, rows = _measured(scored, roles, job, every, as_of and as_of.date())
        if output.html:
            whole = result.whole if isinstance(result, Log) else result
            evidence = evidence_of(file, scored, roles, reading, rows - (whole.all_rows or 0))
    if isinstance(result, Log):
        result = dataclasses.replace(result, compares=CRITERIA[criterion].compares)
    # On another day, a log would be judged on another period.
    dated = ["--as-of", str(result.as_of)] if isinstance(result, Log) and not as_of else []
    output.finish(
        result,
        judge(result, criterion=criterion, **limits),
        reading.name_of(file),
        evidence=evidence,
        command=command_line(*dated),
        criterion=criterion,
    )


def _check_flags(given: dict[str, Any], every: Every | None, max_gap: float | None) -> None:
    if (given["decision"] is None) == (not given["score"]):
        raise InputError("Name the column to measure with either {@decision} or {@scores}.")
    others = ["positive_decision", "ordered"]
    if given["decision"]:
        are_classes = given["score_type"] == "multiclass" or given["outcome_names"]
        others = ["score_range", "cutoff", *others[: bool(are_classes)]]
        others += ["score_type"] * (given["score_type"] != "multiclass")
    if stray := [name for name in others if given[name] not in (None, (), False)]:
        raise InputError(
            "{stray!a} does not go with {source!a}. Leave it out.",
            stray=stray[0],
            source="decision" if given["decision"] else "scores",
        )
    if given["count"] and given["person"]:
        raise InputError("{@keys} is for a row per person, so it does not go with {@counts}.")
    if given["criterion"] != Options.criterion and max_gap is None:
        warn("{@criterion} says what {@max_gap} limits, and there is no such limit.")
    if (given["time"] is None) != (every is None) or (
        (given["time_format"] or given["as_of"]) and not every
    ):
        raise InputError("To watch a log, pass both {@time} and {@every}, such as {@every:week}.")


def _job(
    options: Options,
    reading: ColumnFlags,
    confidence: float,
    min_share: float,
    is_median: bool,
    reference: Any,
) -> MeasureJob:
    are_scores = reading.decision is None
    settings = settings_for(options, are_scores, confidence, min_share, is_median)
    if not are_scores and not options.outcome.several:
        yeses = " or ".join(dict.fromkeys(reading.positive_decision)) or 1
        subject = decisions_by(f"{reading.decision} = {yeses}", options)
        settings = dataclasses.replace(settings, subject=subject)
    is_stated = bool(reading.positive_label and (are_scores or reading.positive_decision))
    return MeasureJob(options, settings, are_scores, is_stated, True, reference, is_median)


def _batches(scored: ScoredFile, roles: Roles, task: str) -> Iterator[FileBatch]:
    """Yields the rows, and names the line of a count that is no number of people."""
    for batch in scored.batches(task):
        if (
            roles.count
            and batch.counts is not None
            and not (good := are_counts(batch.counts)).all()
        ):
            raise InputError(
                "{at}: the count is {value:.9g}. A count is a whole number of people, 0 or more. "
                "For weights, pass {@sample_weight}.",
                at=scored.rows.at(batch.start + int(good.argmin()), roles.count),
                value=batch.counts[good.argmin()],
            )
        yield batch


def _median(
    scored: ScoredFile, roles: Roles, score_type: str | None, as_of: datetime.datetime | None
) -> dict[str, Any]:
    """Returns the options that put the cutoff at the median. A long file is read several times."""

    def read() -> Iterator[tuple[Floats, Floats]]:
        for batch in _batches(scored, roles, "Finding the median"):
            factors = [each for each in (batch.weights, batch.counts) if each is not None]
            if as_of and batch.days is not None:
                factors.append(batch.days <= np.datetime64(as_of, "D").astype(np.int64))
            yield batch.scores, np.prod([np.ones(len(batch.scores)), *factors], axis=0)

    return at_the_median(
        read if scored.rows.count > MAX_EXACT_ROWS else list(read()).copy, score_type
    )


def _measured(
    scored: ScoredFile,
    roles: Roles,
    job: MeasureJob,
    every: Every | None,
    as_of: datetime.date | None,
) -> tuple[Measurement | Log, int]:
    """Reads the rows once, a batch at a time. It also returns how many they stand for."""
    whole = MeasureAccumulator(job)
    log = LogAccumulator(job, every, as_of) if every else None
    total = 0
    for batch in _batches(scored, roles, "Measuring"):
        total += len(batch.scores) if batch.counts is None else int(batch.counts.sum())
        rows = job.read(
            batch.scores,
            batch.groups,
            labels=batch.labels,
            sample_weight=batch.weights,
            keys=None if batch.keys is None else batch.keys[:],
            counts=batch.counts,
        )
        if log and batch.days is not None:
            log.add(rows, batch.days)
        else:
            whole.add(rows)
    return (log or whole).result(), total
