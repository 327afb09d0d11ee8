"""rto-tf and its peers behind one interface. Each fits, at ε = 0 unless told, and predicts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from equipy.fairness import FairWasserstein
from error_parity import RelaxedThresholdOptimizer
from fairlearn.postprocessing import ThresholdOptimizer
from holisticai.bias.mitigation.postprocessing.ml_debiaser.randomized_threshold.algorithm import (
    RandomizedThresholdAlgorithm,
)
from sklearn.base import BaseEstimator

import rto_tf
from benchmarks.measure import Rows

Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]


def ours(rows: Rows, **options: Any) -> Predict:
    has_error_rates = "criterion" in options and "score_type" not in options
    labels = rows.labels if options.get("rho") == "labels" or has_error_rates else None
    return rto_tf.fit(rows.scores, rows.groups, labels=labels, **options).predict


def error_parity(
    rows: Rows, criterion: str = "demographic_parity", epsilon: float = 0.0
) -> Predict:
    model = RelaxedThresholdOptimizer(
        predictor=lambda scores: scores, constraint=criterion, tolerance=epsilon
    )
    model.fit(rows.scores, rows.labels, group=rows.groups, y_scores=rows.scores)
    return lambda scores, groups: model.predict(scores, group=groups)


class _Scores(BaseEstimator):
    """The fitted estimator that fairlearn asks for: its one feature is the score."""

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, *_: Any) -> "_Scores":
        return self

    def predict(self, features: np.ndarray) -> np.ndarray:
        return features[:, 0]


def fairlearn(rows: Rows) -> Predict:
    model = ThresholdOptimizer(estimator=_Scores(), prefit=True, predict_method="predict")
    model.fit(rows.scores[:, None], rows.labels, sensitive_features=rows.groups)
    random = np.random.RandomState(0)
    return lambda scores, groups: model.predict(
        scores[:, None], sensitive_features=groups, random_state=random
    )


def fairlearn_chances(rows: Rows, criterion: str, epsilon: float) -> Predict:
    """Returns the chance of a yes behind its draws, which only a private method gives."""
    model = ThresholdOptimizer(
        estimator=_Scores(),
        constraints=criterion,
        prefit=True,
        predict_method="predict",
        tol=epsilon or None,
    )
    model.fit(rows.scores[:, None], rows.labels, sensitive_features=rows.groups)

    def predict(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return model._pmf_predict(scores[:, None], sensitive_features=groups)[:, 1]

    return predict


def holisticai(rows: Rows) -> Predict:
    """Its inner class, as the public one refits on the rows that it is asked to predict.

    It takes margins, and fixes ρ at the mean probability. γ is ours; the rest is its default.
    """
    model = RandomizedThresholdAlgorithm(gamma=0.05)
    model.fit(2 * rows.scores - 1, rows.groups)
    return lambda scores, groups: model.predict(2 * scores - 1, groups)


def equipy(rows: Rows) -> Predict:
    model = FairWasserstein()
    model.fit(rows.scores, rows.groups)
    return model.transform


PEERS = {"error-parity": error_parity, "fairlearn": fairlearn, "holisticai": holisticai}
# These return drawn decisions; the others return the probability of a yes.
DRAWING = (error_parity, fairlearn)
