"""`rho` means the same for an error rate as it does for statistical parity."""

import numpy as np
import pytest
from scipy import optimize

import rto_tf
from tests.support import qp
from tests.support.problems import biased_rows, error_rate_gap, group_rates

pytestmark = pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")

LABEL_OF = {"true_positive_rate_parity": 1, "false_positive_rate_parity": 0}


def problem(seed):
    scores, sexes, labels = biased_rows(240, seed)
    groups = 1 * (sexes == "Male") + 2 * (np.arange(240) % 3 == 0) * (seed % 2)
    weights = [None, None, np.random.default_rng(seed).uniform(0.5, 2, 240)][seed % 3]
    return scores, groups, labels, weights, {"epsilon": [0, 0.04][seed // 2 % 2], "gamma": 0.6}


@pytest.mark.parametrize(("criterion", "label"), LABEL_OF.items())
@pytest.mark.parametrize("rho", ["optimal", "preserve"])
def test_in_its_band_the_rule_is_that_of_a_qp_solver(criterion, label, rho):
    for seed in range(12):
        scores, groups, labels, weights, options = problem(seed)
        policy = rto_tf.fit(
            scores,
            groups,
            labels=labels,
            sample_weight=weights,
            criterion=criterion,
            small_groups="exact",
            rho=rho,
            **options,
        )
        h = policy.predict(scores, groups)
        counts = labels == label
        counted = scores[counts], groups[counts], None if weights is None else weights[counts]
        rates = group_rates(h[counts], *counted[1:])
        thresholds = np.array([*policy.thresholds.values()])
        assert np.ptp(rates) == pytest.approx(options["epsilon"], abs=1e-5)
        # Under "preserve", the price of a yes moves the cutoff for the groups inside the band.
        inside = (rates > rates.min() + 1e-5) & (rates < rates.max() - 1e-5)
        nu = (
            thresholds[inside][0]
            if inside.any()
            else thresholds[[rates.argmin(), rates.argmax()]].mean()
        )
        centre = (rates.min() + rates.max()) / 2
        expected = qp.solve(*counted, rho=centre, cutoff=0.5 + nu / 2, **options)
        np.testing.assert_allclose(h[counts], expected, rtol=0, atol=1e-5, err_msg=str(seed))
        if rho == "optimal":
            assert thresholds.min() <= 0 <= thresholds.max()
            assert not inside.any() or nu == 0


@pytest.mark.parametrize(("criterion", "label"), LABEL_OF.items())
@pytest.mark.parametrize("rho", ["optimal", "preserve"])
def test_no_other_thresholds_change_less(criterion, label, rho):
    for seed in range(6):
        scores, groups, labels, weights, options = problem(seed)
        f = qp.terms(scores, gamma=0.6)[0]
        counts = labels == label
        kept_weights = None if weights is None else weights[counts]
        budget = np.average(scores > 0.5, weights=weights)

        def h_of(thresholds, f=f, groups=groups):
            return np.clip((f - thresholds[groups]) / 0.6, 0, 1)

        def room(
            thresholds,
            counts=counts,
            groups=groups,
            weights=kept_weights,
            epsilon=options["epsilon"],
        ):
            rates = group_rates(h_of(thresholds)[counts], groups[counts], weights)
            return epsilon + 1e-9 - np.subtract.outer(rates, rates).ravel()

        def excess(thresholds, weights=weights, budget=budget):
            return np.average(h_of(thresholds), weights=weights) - budget

        def cost(h, scores=scores, weights=weights):
            return qp.objective(h, scores, weights, gamma=0.6)

        constraints = [{"type": "ineq", "fun": room}, {"type": "eq", "fun": excess}]
        optimum = optimize.minimize(
            lambda thresholds: cost(h_of(thresholds)),
            np.zeros(groups.max() + 1),
            method="SLSQP",
            constraints=constraints[: 1 + (rho == "preserve")],
            tol=1e-10,
        )
        assert room(optimum.x).min() > -1e-6
        h = rto_tf.fit(
            scores,
            groups,
            labels=labels,
            sample_weight=weights,
            criterion=criterion,
            small_groups="exact",
            rho=rho,
            **options,
        ).predict(scores, groups)
        assert error_rate_gap(h, groups, labels, label, weights) <= options["epsilon"] + 1e-8
        assert optimum.fun - 1e-3 < cost(h) < optimum.fun + 1e-5, seed
