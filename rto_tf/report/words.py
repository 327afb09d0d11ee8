"""The words that the page uses for a policy's decisions and for what its criterion compares."""

import dataclasses

from rto_tf.core.options import Options
from rto_tf.core.printout import group_label


@dataclasses.dataclass(frozen=True)
class Words:
    """Phrases that fit into the page's sentences.

    Attributes:
        yes: The decision 1, with its article.
        rate: A group's plain rate.
        gap: What the criterion's gap is, to start a sentence.
        ratio: What the ratio is, as a heading.
        goal: What the policy was fitted for.
    """

    yes: str
    rate: str
    gap: str
    ratio: str
    goal: str

    @classmethod
    def of(cls, options: Options) -> "Words":
        """Returns the words for these options."""
        is_high, decides = options.favourable == "high", options.scale.decides
        rate = ("rate of yes" if is_high else "flagged share") if decides else "mean prediction"
        names = [name.replace("_", " ") for name in options.fairness.error_rates]
        gap = f"The gap between the highest and the lowest group's {(names or [rate])[0]}"
        if len(names) > 1:
            gap = "The larger of the gaps between groups in the true and in the false positive rate"
        elif options.fairness.one_rate is None:
            gap = (
                "The largest difference between two groups in the share at or below any prediction"
            )
        if options.within:
            gap += f", among people with the same {group_label(tuple(options.within))},"
        compared = "rate" if is_high else "clear share"
        return cls(
            yes="a yes" if is_high else "a flag",
            rate=rate,
            gap=gap,
            ratio=f"Lowest {compared if decides else 'mean'} ÷ highest",
            goal=_goal(options),
        )


def _goal(options: Options) -> str:
    epsilon = f"ε = {options.epsilon:g}"
    if options.gap_is_a_share and options.epsilon:
        epsilon += f" ({options.epsilon * 100:g} percentage points)"
    if options.min_ratio == 1:
        return f"a gap of at most {epsilon}"
    goal = f"a ratio of at least {options.min_ratio:g}"
    return f"{goal}, less {epsilon}" if options.epsilon else goal
