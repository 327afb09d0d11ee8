"""The configuration of our Keras objects, as a `.keras` file or a weights file holds it."""

import json
from typing import Any

from rto_tf.base.messages import InputError
from rto_tf.policy import policy_file
from rto_tf.policy.options import DECLARATIONS, OPTION_NAMES, Options, option_values

VERSION = 3

# These are stored as text, since Keras gives a meaning to some keys that a user's dict may have.
_MAPPINGS = [name for name in OPTION_NAMES if DECLARATIONS[name].form == "mapping"]
# What a layer of version 1 or 2 had, unless its configuration says otherwise.
_DEFAULTS_2 = {
    "criterion": "statistical_parity",
    "min_ratio": 1.0,
    "level_up": False,
    "favourable": "high",
}


def arguments_in(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments in a configuration of any version, and refuses a later release's."""
    arguments = dict(config)
    version = arguments.pop("format_version", 1)
    if version not in range(1, VERSION + 1):
        raise InputError(
            "The model was saved in rto-tf's format version {version!r}, and this release reads "
            "up to version {latest}. Upgrade rto-tf.",
            latest=VERSION,
        )
    # Version 2 holds what version 1 lacks as one text.
    return json.loads(arguments.pop("added", "{}")) | arguments


def stored_options(options: Options) -> dict[str, Any]:
    """Returns every option as it is stored, and the version."""
    plain = json.loads(json.dumps(option_values(options), default=dict))
    texts = {name: json.dumps(plain[name]) for name in _MAPPINGS if plain[name]}
    return {**plain, **texts, "format_version": VERSION}


def layer_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """Undoes `stored_options`. An older layer is brought up to date, and keeps its policy's id."""
    arguments = arguments_in(config)
    if config.get("format_version", 1) < VERSION:
        arguments = policy_file.upgraded(_DEFAULTS_2 | arguments, 2)
        # That is part of the rule, which comes with the weights.
        del arguments["unknown_rule"]
    texts = (name for name in _MAPPINGS if isinstance(arguments.get(name), str))
    return arguments | {name: json.loads(arguments[name]) for name in texts}
