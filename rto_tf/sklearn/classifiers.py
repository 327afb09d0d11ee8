"""Reads a fitted classifier of any library: its classes, its scores and its own cutoff."""

from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from rto_tf.base.messages import InputError
from rto_tf.base.types import Floats
from rto_tf.data.inputs import read_numbers, read_scores
from rto_tf.data.outcomes import outcome_for
from rto_tf.data.scales import ROUNDING, ScoreType


def classes_of(model: Any, y: np.ndarray) -> np.ndarray:
    """Returns the model's classes, or if it names none, those of `y`."""
    classes = np.asarray(getattr(model, "classes_", np.unique(y)))
    if len(classes) < 2 or not set(y.tolist()) <= set(classes.tolist()):
        raise InputError(
            "{@y} holds {labels!l}, and the estimator's classes are {classes!l}. Both must be the "
            "same two or more. Stacking, voting and `cross_val_predict` may recode {@y} as 0, 1 "
            "and so on; for those, train the estimator on such numbers.",
            labels=np.unique(y),
        )
    return classes


def score_type_of(model: Any) -> ScoreType:
    """Returns the type of the model's scores. Some models show their methods only once fitted."""
    if hasattr(model, "predict_proba"):
        return "probability"
    if hasattr(model, "decision_function"):
        return "logit"
    # In Keras, statsmodels and a LightGBM Booster, `predict` gives the probability.
    if hasattr(model, "predict") and not isinstance(model, BaseEstimator):
        return "probability"
    raise InputError(
        "{@estimator} must have `predict_proba` or `decision_function`; got {model!r}. For a "
        "regressor, use RTORegressor."
    )


def scores_of(model: Any, X: Any, score_type: ScoreType, positive: int) -> Floats:
    """Returns each row's score for the class at the index `positive`, or for all classes."""
    outcome = outcome_for(score_type)
    is_logit = outcome.scale.logistic
    method = "decision_function" if is_logit else "predict_proba"
    if not hasattr(model, method):
        method = "predict"
    given = read_numbers("scores", getattr(model, method)(X))
    scores = read_scores(given, outcome)
    # One score from a model that names no classes is that of the positive one.
    if positive == 1 or (given.size == scores.size and not hasattr(model, "classes_")):
        return scores
    return -scores if is_logit else 1 - scores


def cutoff_of(model: Any, X: Any, chances: Floats, yes: Any, no: Any) -> float | None:
    """Returns the chance above which the model's own `predict` says yes, or None for 0.5.

    Its answers show the cutoff however it came about: in a threshold classifier, inside a
    Pipeline or a search, or in another library.
    """
    answers = _predicted_classes(model, X, len(chances), {yes, no})
    if answers is None:
        return None
    low = chances[answers == no].max(initial=0)
    high = chances[answers == yes].min(initial=1)
    if low > high + ROUNDING:
        raise InputError(
            "The estimator's `predict` follows no cutoff on its scores: it says {no!r} where the "
            "chance of {yes!r} is {low:.3g}, and {yes!r} where it is {high:.3g}. Pass {@cutoff}."
        )
    candidates = [0.5]
    threshold = _stated_threshold(model)
    if threshold is not None:
        # A stated threshold may be for either class, and a probability or a logit.
        candidates = [threshold, 1 - threshold, expit(threshold), expit(-threshold), 0.5]
    consistent = [each for each in candidates if 0 < each < 1 and low <= each < high]
    cutoff = consistent[0] if consistent else (low + high) / 2
    return None if cutoff == 0.5 else float(cutoff)


def require_the_likeliest(model: Any, X: Any, scores: Floats, classes: np.ndarray) -> None:
    """Refuses a model of several classes whose own answer is not the one with the highest score."""
    answers = _predicted_classes(model, X, len(scores), set(classes.tolist()))
    if answers is None:
        return
    # Ties and rounding may part the two in a few rows.
    is_predicted = answers[:, None] == classes
    predicted_scores = np.where(is_predicted, scores[:, : len(classes)], -np.inf).max(axis=1)
    share = np.mean(predicted_scores < scores.max(axis=1) - ROUNDING)
    if share > 0.05:
        raise InputError(
            "The estimator's `predict` does not give the class with the highest score in "
            "{share:.0%} of the rows, so a policy would change those answers for no reason of "
            "fairness. Use a model whose scores decide, such as one in a CalibratedClassifierCV."
        )


def _predicted_classes(model: Any, X: Any, rows: int, classes: set[Any]) -> np.ndarray | None:
    """Returns what the model's `predict` gives, if that is one of the classes for each row."""
    answers = np.ravel(model.predict(X)) if hasattr(model, "predict") else np.empty(0)
    return answers if len(answers) == rows and set(answers.tolist()) <= classes else None


def _stated_threshold(model: Any) -> float | None:
    """Returns the threshold of a FixedThresholdClassifier or its tuned kin, however wrapped."""
    if isinstance(model, Pipeline):
        return _stated_threshold(model[-1])
    if hasattr(model, "best_estimator_"):
        return _stated_threshold(model.best_estimator_)
    threshold = getattr(model, "best_threshold_", getattr(model, "threshold", None))
    return float(threshold) if isinstance(threshold, int | float | np.floating) else None
