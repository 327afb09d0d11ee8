"""What a frontier found."""

import dataclasses
from typing import Any

from rto_tf.data.display import frame_of, table
from rto_tf.policy.policy import Policy


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrontierPoint:
    """The policy for one ε, and how it does.

    Attributes:
        gap_bound: The upper bound that an audit of the policy on the same rows gives.
        gap_band, accuracy_band, error_band: (low, high) over resamples, on held-out rows only.
    """

    epsilon: float
    policy: Policy
    gap: float
    gap_bound: float | None
    accuracy: float | None = None
    error: float | None = None
    error_increase: float | None = None
    gap_band: tuple[float, float] | None = None
    accuracy_band: tuple[float, float] | None = None
    error_band: tuple[float, float] | None = None


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Frontier:
    """The trade-off, by rising ε, beside the base model's figures. See `rto_tf.frontier`.

    Attributes:
        out_of_reach: The values of ε that were tried, and that no policy reaches on these rows.

    >>> scores, sex = np.linspace(0, 1, 400), ["F"] * 150 + ["M", "F"] * 50 + ["M"] * 150
    >>> rto_tf.frontier(scores, sex, scores > 0.5, epsilons=[0.1]).gap_before
    0.75
    """

    points: tuple[FrontierPoint, ...]
    held_out: bool
    confidence: float
    gap_before: float
    accuracy_before: float | None = None
    error_before: float | None = None
    folds: int | None = None
    out_of_reach: tuple[float, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Returns the figures, without the policies, as values that `json.dumps` accepts."""
        header = {"format": "rto-tf frontier", "format_version": 2}
        return {**header, **vars(self), "points": self._figures()}

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with a row for each ε."""
        return frame_of(self._figures())

    def _figures(self) -> list[dict[str, Any]]:
        return [{n: v for n, v in vars(point).items() if n != "policy"} for point in self.points]

    def __str__(self) -> str:
        names = [
            name
            for name in ("gap", "gap_bound", "accuracy", "error", "error_increase")
            if all(getattr(point, name) is not None for point in self.points)
        ]
        rows = [[f"{p.epsilon:.4g}", *(_cell(p, name) for name in names)] for p in self.points]
        before = {name: f"{getattr(self, f'{name}_before', 0.0):.4g}" for name in names}
        rows.append(
            ["base model", *("" if name == "gap_bound" else before[name] for name in names)]
        )
        title = f"Frontier on {'held-out rows' if self.held_out else 'the fit rows'}"
        if self.folds:
            title = f"Frontier by cross-validation: {self.folds} held-out folds together"
        elif self.points[0].gap_band or self.points[0].error_band:
            title += f", with {self.confidence * 100:g}% bands"
        lines = [title, *table(["epsilon", *names], rows, len(rows), None)]
        if self.folds:
            lines.append("Errors cancel between folds, so new rows will show a larger gap.")
        if self.out_of_reach:
            values = ", ".join(f"{epsilon:.4g}" for epsilon in self.out_of_reach)
            lines.append(f"Out of reach on these rows: epsilon {values}")
        return "\n".join(lines)

    __repr__ = __str__


def _cell(point: FrontierPoint, name: str) -> str:
    text = f"{getattr(point, name):.4g}"
    if band := getattr(point, f"{name}_band", None):
        text += f" ({band[0]:.4g} to {band[1]:.4g})"
    return text
