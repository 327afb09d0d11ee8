"""The problem for classes as a quadratic program, for Clarabel. It shares no code with rto_tf."""

import clarabel
import numpy as np
from scipy import sparse


def solve(p, codes, weights=None, gamma=0.05, epsilon=0.0, margins=0.0, rho="optimal"):
    """Returns the optimal h. At γ = 0 this is a linear program.

    The variables are h, row by row, and then each class's ρ.
    """
    rows, classes = p.shape
    count = codes.max() + 1
    w = np.ones(rows) if weights is None else weights / weights.mean()
    # The rates are held as sums, since Clarabel stalls on the tiny terms of a large group's mean.
    members = sparse.csr_matrix((w, (codes, np.arange(rows))))
    totals = np.bincount(codes, w)
    offsets = sparse.kron(sparse.hstack([members, -totals[:, None]]), sparse.eye(classes))
    sums = sparse.kron(sparse.eye(rows, rows + 1), np.ones((1, classes)))
    bands = np.broadcast_to((epsilon / 2 - margins) * totals[:, None], (count, classes)).ravel()

    equal = [(sums, np.ones(rows))]
    below = [(-sparse.eye(p.size, p.size + classes), np.zeros(p.size))]
    if epsilon:
        below += [(offsets, bands), (-offsets, bands)]
    else:
        equal.append((offsets, bands))
    if rho == "preserve":
        # The last class follows from the others.
        overall = sparse.kron([np.append(w, 0)], sparse.eye(classes - 1, classes))
        equal.append((overall, np.bincount(p.argmax(axis=1), w, classes)[:-1]))

    sizes = [sum(len(bound) for _, bound in part) for part in (equal, below)]
    problem = (
        sparse.diags(gamma / classes * np.append(w, 0).repeat(classes)).tocsc(),
        np.append(-p * w[:, None], np.zeros(classes)),
        sparse.vstack([matrix for matrix, _ in equal + below]).tocsc(),
        np.concatenate([bound for _, bound in equal + below]),
        [clarabel.ZeroConeT(sizes[0]), clarabel.NonnegativeConeT(sizes[1])],
    )
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    # A row that sits on a bound with no force on it converges as the square root of the tolerance.
    if gamma:
        settings.tol_gap_abs = settings.tol_gap_rel = 1e-14
    # Where Clarabel stalls, shorter steps get it there.
    for fraction in (0.99, 0.9, 0.7):
        settings.max_step_fraction = fraction
        solution = clarabel.DefaultSolver(*problem, settings).solve()
        if "Solved" in str(solution.status):
            return np.reshape(solution.x[: p.size], p.shape)
    raise AssertionError(solution.status)
