"""Rewrites the library's messages, which name Python arguments, to name the flags."""

import re

# Each argument whose flag is not just its name with hyphens.
_RENAMED = {
    "scores": "score",
    "groups": "group",
    "group_features": "group",
    "labels": "label",
    "sample_weight": "weight",
    "key_feature": "key",
    "feature_dtypes": "feature-dtype",
    "signatures": "signature",
    "epsilons": "epsilon",
    "path": "output",
    "destination": "output",
}
_SAME = (
    "epsilon gamma rho score_type cutoff output_range unknown_group decision_seed solver seed "
    "confidence positive_label max_gap max_accuracy_drop max_error_increase score_output mode"
)
_NAME = "|".join([*_RENAMED, *_SAME.split()])
_ARGUMENT = re.compile(
    rf"""`(?P<quoted>{_NAME})`=?|(?<![\w'"-])`?(?P<set>{_NAME})=(?:"(?P<word>\w*)"`?|(?=\d))"""
)


def in_flags(message: str) -> str:
    """Returns the message with `rho` as --rho, and score_type="logit" as --score-type logit."""

    def flag(match: re.Match[str]) -> str:
        name = match["quoted"] or match["set"]
        value = f" {match['word'] or ''}" if "=" in match[0] else ""
        return f"--{_RENAMED.get(name, name.replace('_', '-'))}{value}"

    return _ARGUMENT.sub(flag, message).replace("`source`", "SAVED_MODEL")
