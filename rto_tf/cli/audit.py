"""`rto-tf audit`."""

import json
from pathlib import Path
from typing import Any

import click

import rto_tf
from rto_tf.cli import flags
from rto_tf.cli.scored import Reading, Scored, open_scored
from rto_tf.cli.wording import in_flags
from rto_tf.core.checks import check_confidence
from rto_tf.core.messages import InputError, warn
from rto_tf.core.policy import Policy
from rto_tf.core.review.audit import audit_sample
from rto_tf.core.review.audit_result import Audit
from rto_tf.core.review.frontier import frontier_around
from rto_tf.core.review.limits import LIMITS, check_limits, objections


@click.command()
@flags.policy
@flags.file
@flags.score
@flags.policy_groups
@flags.label
@flags.positive_label
@flags.weight
@click.option(
    "--held-out/--not-held-out",
    default=None,
    help="Whether the policy was fitted on other rows. If so, the bound is tighter.",
)
@click.option("--confidence", type=float, help="The confidence of the bound; 0.95 unless given.")
@click.option("--max-gap", type=float, help="Exit with 1 if the gap's upper bound is over this.")
@click.option("--max-accuracy-drop", type=float, help="Exit with 1 if accuracy falls by more.")
@click.option("--max-error-increase", type=float, help="The same, for mean squared error.")
@click.option("--html", type=flags.NEW_FILE, help="Write the report to this file.")
@click.option(
    "--fit-rows",
    type=flags.FILE,
    help="The file that the policy was fitted on, to make the report's frontier a held-out one.",
)
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
@flags.decimal
@flags.encoding
@flags.sheet
@flags.case_sensitive
def audit(
    policy_path: Path,
    file: Path,
    html: Path | None,
    fit_rows: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Measure what POLICY does to the scores in FILE.

    The exit code is 0 if every limit is met, 1 if one is not, and 2 for bad input.

    \b
    Example:
      rto-tf audit policy.json test.csv --score score --label y --held-out --max-gap 0.05
    """
    policy, reading = Policy.load(policy_path), Reading.take(given)
    limits = {name: given.pop(name) for name in LIMITS}
    given = {name: value for name, value in given.items() if value is not None}
    check_limits(policy.options, **limits)
    if "confidence" in given:
        check_confidence(given["confidence"])
    flags.check_distinct(html, "--html", file, policy_path, fit_rows)
    if fit_rows and not (html and given.get("held_out") and not fit_rows.samefile(file)):
        raise InputError("{@fit_rows} needs {@html} and {@held_out}, and a file other than FILE.")

    with open_scored(file, reading, policy.options, policy) as scored:
        sample = scored.sample()
        result = audit_sample(policy, sample, **given)
        _warn_of_gaps_in_coverage(result, scored)
    if html and fit_rows:
        with open_scored(fit_rows, reading, policy.options, policy) as fitted:
            rto_tf.Report(result, frontier_around(result, fitted.sample(), sample)).save(html)
    elif html:
        rto_tf.Report(result, frontier_around(result, sample, None)).save(html)

    breaches = [in_flags(objection) for objection in objections(result, **limits)]
    if as_json:
        click.echo(json.dumps({**result.to_dict(), "objections": breaches}, indent=2))
    else:
        click.echo(result)
    if html:
        click.echo(f"Wrote {html}.", err=True)
    for breach in breaches:
        click.echo(f"Not met: {breach}", err=True)
    if breaches:
        raise click.exceptions.Exit(1)
    if any(limit is not None for limit in limits.values()):
        click.echo("Every limit is met.", err=True)


def _warn_of_gaps_in_coverage(result: Audit, scored: Scored) -> None:
    if where := scored.first_without_group():
        warn("{at}: the first row with no group. No figure counts such rows.", at=where)
    if absent := [group for group in result.policy.groups if group not in result.groups]:
        warn(
            "{file} has no rows of {groups!l}; no figure covers them.",
            file=scored.rows.table.name,
            groups=absent,
        )
