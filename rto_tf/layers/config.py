"""The format version that our Keras objects write into a `.keras` file."""

from typing import Any

from rto_tf.core.messages import InputError

VERSION = 1


def with_version(**config: Any) -> dict[str, Any]:
    """Returns the configuration as it is stored."""
    # Keras would store a tuple in a wrapper of its own, and hand back the wrapper.
    plain = {name: list(v) if isinstance(v, tuple) else v for name, v in config.items()}
    return {**plain, "format_version": VERSION}


def without_version(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments in a stored configuration, and refuses one from a later release."""
    arguments = dict(config)
    version = arguments.pop("format_version", VERSION)
    if version != VERSION:
        raise InputError(
            "The model was saved in rto-tf's format version {version!r}, and this release reads "
            "version {other_version}. Upgrade rto-tf.",
            version=version,
            other_version=VERSION,
        )
    return arguments
