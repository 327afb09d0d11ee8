"""Audits the policy on the Evaluator's rows and on held-out ones, once each is what it seems.

An evaluation records neither its splits nor what a `module_file` did to its rows. So two sets of
rows are told apart by each group's weight and by a few moments of its scores and labels.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rto_tf.base.messages import InputError, Message
from rto_tf.base.types import Floats
from rto_tf.data.sample import Sample
from rto_tf.review.audit_findings import audit_sample
from rto_tf.review.audit_result import Audit
from tfx_components.export import Export
from tfx_components.scoring import Scored, Scorer
from tfx_components.traffic import ExampleSplits


@dataclasses.dataclass(frozen=True)
class Audits:
    """What a model is judged on.

    Attributes:
        audit: Of the held-out rows if there are any, and otherwise of the fit rows.
        fit_audit: Of the fit rows, where `audit` is of held-out ones.
        fitted, held_out: The rows themselves, in buckets or sampled.
        wrong_rows: On how many held-out rows the exported model departs from its policy.
        caveats: What could not be checked. These do not stand in the way of a blessing.
    """

    audit: Audit
    fit_audit: Audit | None
    fitted: Sample
    held_out: Sample | None
    wrong_rows: int
    caveats: Sequence[Message]


def fit_rows(
    scorer: Scorer,
    export: Export,
    evaluated: ExampleSplits | None,
    has_module: bool,
    has_held_out: bool,
) -> Scored:
    """Returns the Evaluator's rows, which are scored again if its histograms leave a question open.

    `evaluated` is what the Evaluator read, if the pipeline shows that.
    """
    assert scorer.evaluation.sketch is not None
    fitted = scorer.sample_of(scorer.evaluation.sketch)
    if export.preprocessed and not evaluated:
        raise InputError(export.preprocessed)
    is_doubted = has_module or export.preprocessed
    if evaluated and (is_doubted or scorer.reading.key_feature):
        # A module may make the labels, as long as no other rows are judged.
        again = scorer.score(evaluated, with_labels=has_held_out or not has_module)
        if is_doubted:
            _check_reproduced(again.sample, fitted, export.preprocessed)
        if again.has_keys and again.sample.groups == fitted.groups:
            sizes = again.sample.effective_rows
            return Scored(dataclasses.replace(fitted, effective_rows=sizes), has_keys=True)
    return Scored(fitted, has_keys=False)


def run_audits(
    scorer: Scorer,
    export: Export,
    fit: Scored,
    evaluated: ExampleSplits | None,
    held_out: ExampleSplits | None,
) -> Audits:
    """Returns the audit of the fit rows, and that of the held-out rows if there are any."""
    policy, key = export.served.policy, scorer.reading.key_feature
    fitted, caveats = fit.sample, list(export.caveats)
    caveats += _sampled(fit, "fit")
    if key and not fit.has_keys and (policy.assurance or not held_out):
        caveats.append(Message("Each fit row counts as one person, as no key was found for it."))
    fit_audit = audit_sample(policy, fitted, held_out=False)
    if not held_out:
        return Audits(fit_audit, None, fitted, None, 0, caveats)

    scored = scorer.score(held_out, with_labels=True, export=export)
    caveats += _sampled(scored, "held-out")
    _check_held_out(scored.sample, fitted, held_out, evaluated)
    if key and not scored.has_keys:
        raise InputError(
            "No example in the split {split!l} has a value for {@key_feature} {key!r}, so people "
            "cannot be told apart. Check its spelling, or leave it out.",
            split=held_out.splits,
        )
    usual = dataclasses.replace(held_out, splits=["eval"])
    if not evaluated and usual.exist and _differ_beyond_chance(scored.sample, fitted):
        # Either the rows have drifted, or the Evaluator changed them. Its usual split tells which.
        again = scorer.score(usual, with_labels=True)
        if _weigh_alike(again.sample, fitted):
            _check_reproduced(again.sample, fitted, None)
    audit = audit_sample(policy, scored.sample, held_out=True)
    return Audits(audit, fit_audit, fitted, scored.sample, scored.wrong_rows, caveats)


def _sampled(scored: Scored, name: str) -> list[Message]:
    template = "The figures of the {name} rows are from a random sample of {rows:,.0f} of them."
    return [] if scored.is_whole else [Message(template, name=name, rows=scored.sample.rows.sum())]


def _check_held_out(
    sample: Sample, fitted: Sample, rows: ExampleSplits, evaluated: ExampleSplits | None
) -> None:
    if not sample.groups:
        raise InputError(
            "No example in the split {split!l} has a value for {features!l}. Pass raw {@examples}, "
            "as the served model gets them, and a split that is not empty.",
            split=rows.splits,
            features=fitted.features,
        )
    # Shares and means are the same too if the rows were shuffled, repeated or labelled anew.
    is_copy = (
        sample.groups == fitted.groups
        and np.allclose(sample.shares, fitted.shares, rtol=1e-6, atol=0)
        and _moments_apart(sample, fitted)["scores"][0].max() < 1e-6
    )
    if is_copy or (evaluated and set(rows.patterns) & set(evaluated.patterns)):
        raise InputError(
            "The split {split!l} holds rows that {reader} read, so they are not held out. "
            "Pass another {@examples_split}, or leave {@examples} out.",
            reader="the fit" if fitted.bucketing is None else "the Evaluator",
            split=rows.splits,
        )


def _check_reproduced(again: Sample, fitted: Sample, preprocessed: Message | None) -> None:
    """Refuses an evaluation that is not of the model's own scores for the examples as they are."""
    remedy = Message(
        "Do that work in the model's signature or in the examples, and take it out of the "
        "Evaluator's `module_file`."
    )
    if not _weigh_alike(again, fitted):
        raise InputError(
            "The Evaluator's groups or weights are not those that its examples hold. {remedy}",
            remedy=preprocessed or remedy,
        )
    apart = _moments_apart(again, fitted)
    if apart["scores"].max() > 1e-3:
        raise InputError(
            "The Evaluator's predictions are not those that the model gives for its examples, so "
            "thresholds that are fitted on them would not suit the served scores. {remedy}",
            remedy=preprocessed or remedy,
        )
    if "labels" in apart and apart["labels"].max() > 1e-3:
        raise InputError(
            "The Evaluator's labels are not those that its examples hold, so the held-out rows "
            "would be judged on other labels than the fit had. {remedy} Or leave {@examples} out."
        )


def _weigh_alike(sample: Sample, fitted: Sample) -> bool:
    ours, theirs = (np.append(rows.totals, rows.missing_weight) for rows in (sample, fitted))
    return sample.groups == fitted.groups and abs(ours - theirs).max() < 1e-6 * theirs.sum()


def _differ_beyond_chance(sample: Sample, fitted: Sample) -> bool:
    if sample.groups != fitted.groups:
        return True
    errors = np.sqrt(1 / sample.effective_rows + 1 / np.fmin(fitted.effective_rows, np.inf))
    return any((apart > 5 * errors).any() for apart in _moments_apart(sample, fitted).values())


def _moments_apart(sample: Sample, fitted: Sample) -> dict[str, Floats]:
    """Returns how far each group's moments are from the fit rows', in their standard deviations.

    For the scores these are the means of s and |s|, and for the labels those of y and y·s.
    For classes, s is a row's mean of the classes' numbers, weighted by their scores.
    """
    if sample.scores.ndim == 2:
        sample, fitted = (
            dataclasses.replace(rows, scores=rows.scores @ np.arange(rows.scores.shape[1]))
            for rows in (sample, fitted)
        )

    def standardised(rows: Sample, column: str) -> Floats:
        centre = fitted.mean(getattr(fitted, column))
        spread = np.sqrt(fitted.mean((getattr(fitted, column) - centre) ** 2))
        return (getattr(rows, column) - centre) / max(spread, 1e-3 * abs(centre), 1e-9)

    def moments(rows: Sample, column: str) -> Floats:
        values = standardised(rows, column)
        second = abs(values) if column == "scores" else values * standardised(rows, "scores")
        return np.stack([rows.group_means(values), rows.group_means(second)])

    columns = ["scores"] if sample.labels is None else ["scores", "labels"]
    return {column: abs(moments(sample, column) - moments(fitted, column)) for column in columns}
