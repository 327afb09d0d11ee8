"""The gap of what `apply` writes, under the policy's own criterion."""

import dataclasses

import click
import numpy as np

from rto_tf.base.messages import Message, warn
from rto_tf.cli.scored import Batch, ScoredFile
from rto_tf.cli.tables.columns import ColumnSpec
from rto_tf.cli.wording import in_flags
from rto_tf.data.display import figure, group_label
from rto_tf.data.sample import kept_rows, read_sample
from rto_tf.policy.options import Options
from rto_tf.policy.policy import Policy
from rto_tf.review.changes import outcomes_under
from rto_tf.review.findings import fault_of_labels
from rto_tf.review.measure import added
from rto_tf.stats import gaps
from rto_tf.stats.comparison import Comparison, MeasureSettings, Rates
from rto_tf.stats.sums import Predictions, Sums


class WrittenGap:
    """Sums the decisions, or a regression's values, batch by batch."""

    def __init__(self, policy: Policy, scored: ScoredFile, key: ColumnSpec | None) -> None:
        self._policy, self._scored = policy, scored
        outcome = policy.options.outcome
        # Passing a cutoff, or getting a class, is a yes or a no, with sums of its own.
        plain = Options(favourable=outcome.favourable).outcome if outcome.several else outcome
        self._settings = MeasureSettings(outcome=plain, within=policy.options.goal.within)
        self._sums: dict[int, Sums] = {}
        # How many people there are, if some have several rows. A count of many keys is rough.
        people = scored.rows.distinct(key) if key else 0
        self._people = people if people < scored.rows.count / 1.5 else 0

    def add(self, batch: Batch, written: np.ndarray) -> None:
        """Takes in one batch, and what was written for each of its rows."""
        policy, outcome = self._policy, self._policy.options.outcome
        groups = policy.read_groups(batch.groups)
        # The rows of one key share a draw. Finding them is slow, so it is done only if they exist.
        keys = batch.keys[:] if self._people and batch.keys is not None else None
        keys = keys if keys is not None and any(keys) else None
        rates = policy.options.fairness.error_rates
        labels = batch.labels if rates else None
        sample = read_sample(batch.scores, groups, outcome, labels, batch.weights, None, True, keys)
        if len(sample.codes) < len(written):
            written = written[kept_rows(groups, batch.weights)]
        answers = (
            outcome.compared(outcome.certain(written)).T if outcome.several else [written * 1.0]
        )
        outcomes = (Predictions(sample, self._settings.outcome, values) for values in answers)
        sums = (Sums.of(each, rates, is_batch=True) for each in outcomes)
        self._sums = added(self._sums, dict(enumerate(sums)))

    def report(self) -> None:
        """Prints the gap, or why there is none. It warns if sampling error cannot explain it."""
        policy, sums = self._policy, self._sums.get(0)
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
        if fairness.rates:
            strata = settings.strata(sums.groups, sums.features, np.zeros(len(sums.groups), bool))
            rates = (
                Rates.of(name, each.corrected[name], strata, settings)
                for each in self._sums.values()
                for name in fairness.rates
            )
            compared = gaps.together(self._of_people(each, sums) for each in rates)
        else:
            # Distributions do not follow from sums, so the rows are read again.
            outcomes = outcomes_under(self._policy, self._scored.sample())
            compared = gaps.compare_sums(sums, outcomes, settings, fairness.compares)
        return compared if all(each.has_gap for each in compared) else too_few

    def _of_people(self, rates: Rates, sums: Sums) -> Rates:
        """A person whose rows lie in several batches has been counted in each."""
        share = min((self._people or np.inf) / sums.means["rate"].sizes.sum(), 1)
        sizes = {name: share * getattr(rates, name) for name in ("sizes", "safe_sizes")}
        return dataclasses.replace(rates, **sizes)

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
