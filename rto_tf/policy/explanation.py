"""Why each row got its decision."""

import dataclasses
from typing import Any

import numpy as np

from rto_tf.base.types import Bools, Floats, Group, Ints
from rto_tf.data.display import figure, frame_of, group_label, table
from rto_tf.rules.rule import Rule


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation:
    """What `Policy.explain` returns: arrays with one value per row.

    A regression has no ramp, draw or decision, so those are None. For tiers and classes an answer
    is an index into `outcome_names`, and `prediction` has a column for each. Tiers have a ramp for
    each cutoff, and classes have none.

    Attributes:
        group: The group, after any regrouping; None if it is missing.
        base: The base model's own answer.
        ramp_start, ramp_end: The scores between which the group's chance of the decision 1 rises.
        prediction: h, that chance; for regression, the adjusted value.
        draw: The decision is 1 if this is under h. It is NaN for a row with no key, which gets a
            fresh draw each time.
        decision: 0 or 1; NaN for a row on its ramp that has no key.
    """

    score: Floats
    group: np.ndarray
    known_group: Bools
    base: Floats
    ramp_start: Floats | None = None
    ramp_end: Floats | None = None
    prediction: Floats
    draw: Floats | None = None
    decision: Floats | None = None
    outcome_names: tuple[str, ...] | None = None

    def to_frame(self) -> Any:
        """Returns a pandas DataFrame with a row for each row."""
        return frame_of([{}] * len(self.score)).assign(**self._columns())

    def __str__(self) -> str:
        columns = self._columns()
        groups = ("(missing)" if g is None else group_label(g) for g in columns.pop("group"))
        known = np.where(columns.pop("known_group"), "", " (unseen)")
        rows = (
            [name + unseen * (name != "(missing)"), *map(figure, cells)]
            for name, unseen, *cells in zip(groups, known, *columns.values(), strict=True)
        )
        return "\n".join(table(["group", *columns], rows, len(self.score)))

    __repr__ = __str__

    def _columns(self) -> dict[str, np.ndarray]:
        columns: dict[str, np.ndarray] = {}
        for name, values in vars(self).items():
            if isinstance(values, np.ndarray) and values.ndim == 2:
                # A ramp goes by the name of the tier that it leads into.
                each = zip((self.outcome_names or ())[-values.shape[1] :], values.T, strict=True)
                columns |= {f"{name}_{title}": column for title, column in each}
            elif isinstance(values, np.ndarray):
                columns[name] = values
        return columns


def explained(
    rule: Rule, scores: Floats, codes: Ints, groups: list[Group | None], known: Bools, u: Floats
) -> Explanation:
    """Explains rows, given each one's draw. `rule` and `known` number `groups` as `codes` do."""
    names = np.empty(len(groups), dtype=object)
    for number, group in enumerate(groups):
        names[number] = group
    h = rule.predict(scores, codes)
    found = Explanation(
        score=scores,
        group=names[codes],
        known_group=known[codes],
        base=rule.outcome.base(scores),
        prediction=h,
        outcome_names=rule.outcome.names or None,
    )
    if not rule.outcome.decides:
        return found
    start, end = (None if rule.outcome.unordered else ends[codes] for ends in rule.bends())
    is_certain = h.max(axis=1) == 1 if rule.outcome.several else (h == 0) | (h == 1)
    picked = rule.outcome.pick(h, np.nan_to_num(u, nan=0.5))
    decisions = np.where(np.isnan(u) & ~is_certain, np.nan, picked)
    return dataclasses.replace(found, ramp_start=start, ramp_end=end, draw=u, decision=decisions)
