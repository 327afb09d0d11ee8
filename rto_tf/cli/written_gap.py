"""The gap of what `apply` writes, under the policy's own criterion."""

import click
import numpy as np

from rto_tf.base.messages import Message, warn
from rto_tf.cli.flags import in_flags
from rto_tf.cli.scored import FileBatch, ScoredFile
from rto_tf.cli.tables.columns import ColumnSpec
from rto_tf.data.display import figure, group_label
from rto_tf.data.people import People
from rto_tf.data.rows import Rows
from rto_tf.policy.policy import Policy
from rto_tf.review.changes import outcomes_under
from rto_tf.review.findings import fault_of_labels, measurement_of
from rto_tf.stats import gaps
from rto_tf.stats.comparison import Comparison, MeasureSettings, Rates
from rto_tf.stats.sums import Predictions, Sums


class WrittenGap:
    """Sums the decisions, or a regression's values, batch by batch."""

    def __init__(self, policy: Policy, scored: ScoredFile, key: ColumnSpec | None) -> None:
        self._policy = policy
        self._scored = scored
        self._key = key
        options = policy.options
        self._settings = MeasureSettings(outcome=options.outcome, within=options.goal.within)
        self._sums: Sums | None = None

    def add(self, batch: FileBatch, written: np.ndarray) -> None:
        """Takes in one batch, and what was written for each of its rows."""
        options = self._policy.options
        error_rates = options.fairness.error_rates
        rows = Rows.read(
            batch.scores,
            self._policy.read_groups(batch.groups),
            options.outcome,
            labels=batch.labels if error_rates else None,
            sample_weight=batch.weights,
            labels_may_lack=True,
        )
        sample = rows.sample()
        if len(sample.codes) < len(written):
            written = written[rows.in_sample]
        predictions = Predictions(sample, options.outcome, written.astype(np.float64))
        sums = Sums.of(predictions, is_batch=True)
        self._sums = sums if self._sums is None else self._sums + sums

    def report(self) -> None:
        """Prints the gap, or why there is none. It warns if sampling error cannot explain it."""
        policy = self._policy
        sums = self._sums
        if sums is None:
            return
        compared = self._compared(sums)
        if isinstance(compared, Message):
            click.echo(f"No gap is shown, as {in_flags(compared)}.", err=True)
            return
        click.echo(self._in_words(sums, compared), err=True)
        no_error = np.zeros(len(sums.groups))
        excess, *pair = max(each.certain_excess(no_error, policy.min_ratio) for each in compared)
        if excess > policy.epsilon + 1e-9:
            warn(
                "The gap between {pair[0]!r} and {pair[1]!r} is clearly over what the policy "
                "allows ({goal}), by more than sampling error in these rows explains. The scores "
                "may come from another model than the policy was fitted on, or from other people, "
                "or the fit had too few rows. Fit the policy again on scores like these. If it "
                "was fitted with weights, pass {@sample_weight} here too.",
                pair=[sums.groups[k] for k in sorted(pair)],
                goal=self._goal,
            )

    @property
    def _goal(self) -> str:
        epsilon, ratio = self._policy.epsilon, self._policy.min_ratio
        if ratio == 1:
            return f"epsilon {epsilon:g}"
        return f"a ratio of {ratio:g}" + f", less epsilon {epsilon:g}" * (epsilon > 0)

    def _compared(self, sums: Sums) -> tuple[Comparison, ...] | Message:
        """Returns what the criterion compares, or why these rows cannot show it."""
        settings, fairness = self._settings, self._policy.options.fairness
        too_few = Message("the rows do not hold two groups that the policy compares")
        if len(sums.groups) < 2:
            return too_few
        if fairness.error_rates and (fault := fault_of_labels(sums, settings)):
            template = "the policy compares error rates and {fault}. Name them with {@labels}"
            return Message(template, fault=fault)
        distributed = None
        if not fairness.rates:
            # Distributions do not follow from sums, so the rows are read again.
            distributed = outcomes_under(self._policy, self._scored.audited(self._policy).sample())
        if self._key and self._scored.rows.has_repeats(self._key):
            sums = sums.with_people(self._people())
        compared = measurement_of(sums, settings, {}, distributed).compare(fairness.compares)
        return compared if all(each.has_gap for each in compared) else too_few

    def _people(self) -> People:
        """Reads the rows again. They were written in order, so a person may be in any batch."""
        batches = self._scored.checked(by_person=True)
        return sum((rows.sample().count_people() for rows in batches), People())

    def _in_words(self, sums: Sums, compared: tuple[Comparison, ...]) -> str:
        settings, outcome = self._settings, self._policy.options.outcome
        names = dict.fromkeys(settings.rate_word if c.name == "rate" else c.name for c in compared)
        what = " or ".join(f"{name.replace('_', ' ')}s" for name in names)
        what += (" of any class" if outcome.unordered else " at any cutoff") * outcome.several
        what += f" within {group_label(settings.within)}" if settings.within else ""
        name, value = "largest gap in" if outcome.several else "gap in", gaps.gap_of(compared)
        lower: float | None = max(each.narrowest[0] for each in compared)
        upper = gaps.bound_of(compared)
        rates = [c for c in compared if isinstance(c, Rates) and c.ratio is not None]
        if self._policy.min_ratio != 1 and rates:
            name = "lowest " * outcome.several + "ratio of favourable"
            value = min(each.ratio or 0.0 for each in rates)
            lower = _least([each.ratio_bound for each in rates])
            upper = _least([each.ratio_at_most for each in rates])
        bounds = f"95% bounds of {figure(lower)} and {figure(upper)}"
        line = (
            f"In these rows the {name} {what} is {value:.4g}, with "
            f"{'too few rows for bounds' if None in (lower, upper) else bounds}. The policy was "
            f"fitted for {self._goal}."
        )
        left_out = f" The figure leaves out {sums.missing_rows:,.0f} row(s) with no group."
        return line + left_out * (sums.missing_rows > 0)


def _least(bounds: list[float | None]) -> float | None:
    return None if None in bounds else min(bound or 0.0 for bound in bounds)
