"""Words the library's errors and warnings for the command line, where arguments are flags."""

from typing import Any

from rto_tf.base.messages import Wording

# Each argument whose flag is not just its name with hyphens.
_FLAGS = {
    "scores": "--score",
    "new_scores": "--new-score",
    "groups": "--group",
    "group_features": "--group",
    "labels": "--label",
    "sample_weight": "--weight",
    "regroup": "--bands or --merge",
    "missing_values": "--missing-value",
    "counts": "--count",
    "keys": "--key",
    "key_feature": "--key",
    "feature_dtypes": "--feature-dtype",
    "signatures": "--signature",
    "epsilons": "--epsilon",
    "path": "--output",
    "destination": "--output",
    "source": "SAVED_MODEL",
    "policy": "POLICY",
}


class _InFlags(Wording):
    def argument(self, name: str) -> str:
        return _FLAGS.get(name, f"--{name.replace('_', '-')}")

    def setting(self, name: str, word: str = "") -> str:
        return f"{self.argument(name)} {word}"


def in_flags(message: Any) -> str:
    """Returns the text of a message, an error or a warning, with --rho in place of `rho`."""
    return _InFlags().text_of(message)
