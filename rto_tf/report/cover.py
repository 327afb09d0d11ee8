"""What a page says before its figures: the verdicts, and the user's own description of the work."""

import dataclasses
from collections.abc import Mapping, Sequence

from rto_tf.core.messages import Wording
from rto_tf.core.metadata import Note
from rto_tf.core.review.limits import LIMITS, Verdict


class _ForReviewers(Wording):
    """A reviewer has not seen the call or the command, so an argument goes by its meaning."""

    def argument(self, name: str) -> str:
        return "the limit" if name in LIMITS else f"the {name.replace('_', ' ')}"

    def setting(self, name: str, word: str = "") -> str:
        if name in (*LIMITS, "min_ratio"):
            return "the limit of "
        return "ε = " if name == "epsilon" else super().setting(name, word)


@dataclasses.dataclass(frozen=True)
class Cover:
    """The title, the user's notes, the name of the data, and the verdict on each limit."""

    title: str | None = None
    metadata: Mapping[str, Note] = dataclasses.field(default_factory=dict)
    data_name: str | None = None
    verdicts: Sequence[Verdict] = ()

    @property
    def findings(self) -> list[tuple[str, bool, str]]:
        """For each verdict: what was asked, whether it is met, and why."""
        texts = (_ForReviewers().text_of(verdict.finding) for verdict in self.verdicts)
        return [
            (_asked(verdict), verdict.met, text[:1].upper() + text[1:])
            for verdict, text in zip(self.verdicts, texts, strict=True)
        ]


def _asked(verdict: Verdict) -> str:
    if verdict.limit is None:
        return "Check of the model"
    asks = {
        "max_gap": "Gap at most",
        "max_accuracy_drop": "Loss of accuracy at most",
        "max_error_increase": "Rise in error at most",
    }
    return f"{asks.get(verdict.name, 'Impact ratio at least')} {verdict.limit:g}"
