"""The same problem as a quadratic program, for Clarabel. It shares no code with rto_tf."""

import clarabel
import numpy as np
from scipy import sparse, special


def terms(scores, score_type="probability", gamma=0.05, cutoff=0.5, output_range=None):
    """Returns f, γ, the range of h, and the base model's output."""
    if score_type == "regression":
        return scores, 1.0, output_range or (None, None), scores
    if score_type == "margin":
        return scores, gamma, (0, 1), scores > 0
    p = special.expit(scores) if score_type == "logit" else scores
    return 2 * (p - cutoff) + gamma / 2, gamma, (0, 1), p > cutoff


def objective(h, scores, weights=None, **options):
    f, gamma, _, _ = terms(scores, **options)
    return np.average(gamma / 2 * h**2 - f * h, weights=weights)


def solve(scores, groups, weights=None, epsilon=0.0, rho="optimal", **options):
    """Returns the optimal h. The variables are h and then ρ."""
    f, gamma, (low, high), base = terms(scores, **options)
    rows = len(f)
    w = np.ones(rows) if weights is None else weights / weights.mean()
    means = np.stack([w * (groups == g) / w[groups == g].sum() for g in np.unique(groups)])
    offsets = np.hstack([means, -np.ones((len(means), 1))])
    each = np.eye(rows, rows + 1)

    equal, below = [], []
    if epsilon:
        below += [(sign * offsets, np.full(len(means), epsilon / 2)) for sign in (1, -1)]
    else:
        equal.append((offsets, np.zeros(len(means))))
    if rho == "preserve":
        equal.append(([np.append(w / w.sum(), 0)], [np.average(base, weights=w)]))
    elif rho != "optimal":
        equal.append(([np.append(np.zeros(rows), 1)], [rho]))
    if low is not None:
        below.append((-each, np.full(rows, -low)))
    if high is not None:
        below.append((each, np.full(rows, high)))

    settings = clarabel.DefaultSettings()
    settings.verbose = False
    # A row that sits on a bound with no force on it converges as the square root of these.
    settings.tol_gap_abs = settings.tol_gap_rel = 1e-14
    sizes = [sum(len(bound) for _, bound in part) for part in (equal, below)]
    solution = clarabel.DefaultSolver(
        sparse.diags(np.append(gamma * w, 0)).tocsc(),
        np.append(-f * w, 0),
        sparse.csc_matrix(np.vstack([matrix for matrix, _ in equal + below])),
        np.concatenate([bound for _, bound in equal + below]).astype(float),
        [clarabel.ZeroConeT(sizes[0]), clarabel.NonnegativeConeT(sizes[1])],
        settings,
    ).solve()
    assert "Solved" in str(solution.status)
    return np.array(solution.x[:rows])
