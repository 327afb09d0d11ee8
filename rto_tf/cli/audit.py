"""`rto-tf audit`."""

from pathlib import Path
from typing import Any

import click

from rto_tf.base.checks import check_confidence
from rto_tf.base.messages import InputError, warn
from rto_tf.cli import flags, verdicts
from rto_tf.cli.roles import ColumnFlags, Roles
from rto_tf.cli.scored import ScoredFile, open_scored
from rto_tf.cli.verdicts import Recorded, command_line, evidence_of, file_in_words, print_answers
from rto_tf.data.regrouping import Regrouping
from rto_tf.policy.policy import Policy
from rto_tf.review.audit_result import Audit
from rto_tf.review.frontier import frontier_around
from rto_tf.review.judge import judge
from rto_tf.review.verdict import check_limits

_LIMITS = ("max_gap", "min_ratio", "max_accuracy_drop", "max_error_increase", "min_compared_share")


@click.command(cls=Recorded)
@flags.policy
@flags.file
@flags.score
@flags.policy_groups
@flags.label
@flags.positive_label
@flags.weight
@flags.person
@click.option(
    "--held-out/--not-held-out",
    default=None,
    help="Whether the policy was fitted on other rows. If so, the bound is tighter.",
)
@click.option(
    "--by",
    multiple=True,
    metavar="COLUMN",
    help="Another attribute to measure the policy by. No limit applies to it. May be repeated.",
)
@flags.declare("bands", "merge")
@flags.reference
@flags.min_share
@flags.confidence
@flags.max_gap
@flags.min_ratio
@click.option("--max-accuracy-drop", type=float, help="Exit with 1 if accuracy may fall by more.")
@click.option("--max-error-increase", type=float, help="The same, for mean squared error.")
@flags.min_compared_share
@verdicts.output_flags
@click.option(
    "--fit-rows",
    type=flags.FILE,
    help="The file that the policy was fitted on, to make the report's frontier a held-out one.",
)
@flags.prefix
@flags.of_files
def audit(
    policy_path: Path, file: Path, fit_rows: Path | None, prefix: str | None, **given: Any
) -> None:
    """Measure what POLICY does to the scores in FILE.

    The exit code is 0 if every limit is met, 1 if one is breached or undecided, and 2 for bad
    input.

    \b
    Example:
      rto-tf audit policy.json test.csv --score score --label y --held-out --max-gap 0.05
    """
    policy, output = Policy.load(policy_path, prefix), verdicts.Output.take(given)
    regrouping = _regrouping_by(given["by"], given.pop("bands"), given.pop("merge"), policy)
    reading = ColumnFlags.take(given, by_regrouping=regrouping, labels_may_lack=True)
    wanted = {name: given.pop(name) for name in _LIMITS}
    check_limits(policy.options, **wanted)
    check_confidence(given["confidence"])
    flags.check_distinct(output.html, "--html", file, policy_path, fit_rows)
    if fit_rows and not (output.html and given["held_out"] and not fit_rows.samefile(file)):
        raise InputError("{@fit_rows} needs {@html} and {@held_out}, and a file other than FILE.")

    roles, evidence = Roles.of(reading, policy.options, policy), {}
    given["reference"] = roles.reference(given["reference"])
    with open_scored(file, reading, policy.options, policy) as scored:
        accumulator = scored.audited(policy)
        print_answers(scored, roles, reading)
        result = accumulator.result(labels_stated=bool(reading.positive_label), **given)
        _warn_of_gaps_in_coverage(result, scored)
        if output.html:
            weightless = scored.rows.count - (result.after.all_rows or 0)
            evidence = evidence_of(file, scored, roles, reading, weightless)
    frontier = None
    if fit_rows:
        evidence["File of the fit rows"] = file_in_words(fit_rows)
        with open_scored(fit_rows, reading.for_fit_rows(), policy.options, policy) as fitted:
            frontier = frontier_around(
                result, fitted.audited(policy).sample(), accumulator.sample()
            )
    elif output.html:
        frontier = frontier_around(result, accumulator.sample(), None)
    verdict, name = judge(result, **wanted), reading.name_of(file)
    output.finish(result, verdict, name, frontier, evidence=evidence, command=command_line())


def _regrouping_by(
    by: tuple[str, ...], bands: tuple[str, ...], merges: tuple[str, ...], policy: Policy
) -> Regrouping:
    """Returns how the columns of --by become groups: as the flags say, or else as in the policy."""
    regroup = flags.regroup_of(bands, merges)
    if unknown := [column for column in regroup if column not in by]:
        raise InputError(
            "In an audit, --bands and --merge are for the columns of {@by}, which lacks "
            "{unknown!l}. The policy already regroups its own columns.",
            unknown=unknown,
        )
    return Regrouping({**policy.options.regrouping, **regroup}, policy.missing_values)


def _warn_of_gaps_in_coverage(result: Audit, scored: ScoredFile) -> None:
    if where := scored.first_without_group():
        warn("{at}: the first row with no group. No figure counts such rows.", at=where)
    if absent := [group for group in result.policy.groups if group not in result.groups]:
        warn(
            "{file} has no rows of {groups!l}; no figure covers them.",
            file=scored.rows.table.name,
            groups=absent,
        )
