"""What our Keras objects write into a `.keras` file besides their weights, and its version."""

import json
from typing import Any

from rto_tf.core.messages import InputError
from rto_tf.core.options import Options, options_stored

LATEST = 2

# Version 1 is released. A layer's configuration has these options, and no others.
_OPTIONS_1 = (
    "epsilon",
    "gamma",
    "rho",
    "score_type",
    "cutoff",
    "output_range",
    "unknown_group",
    "decision_seed",
)


def with_version(config: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    """Returns a configuration as it is stored. `added` are the arguments that version 1 lacks."""
    # Keras would store a tuple in a wrapper of its own, and hand back the wrapper.
    plain = {name: list(v) if isinstance(v, tuple) else v for name, v in config.items()}
    if not added:
        return {**plain, "format_version": 1}
    # As text, since Keras gives a meaning of its own to some keys that a user's dict may have.
    return {**plain, "added": json.dumps(added), "format_version": 2}


def without_version(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments in a stored configuration, and refuses one from a later release."""
    arguments = dict(config)
    version = arguments.pop("format_version", 1)
    if version not in range(1, LATEST + 1):
        raise InputError(
            "The model was saved in rto-tf's format version {version!r}, and this release reads "
            "up to version {latest}. Upgrade rto-tf.",
            version=version,
            latest=LATEST,
        )
    added = json.loads(arguments.pop("added", "{}"))
    return {**added, **arguments}


def stored_options(options: Options) -> dict[str, Any]:
    """Returns a layer's options as they are stored, with the version that holds them."""
    added = {name: v for name, v in options_stored(options).items() if name not in _OPTIONS_1}
    return with_version({name: getattr(options, name) for name in _OPTIONS_1}, added)
