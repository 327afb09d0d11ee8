"""The prefix that names a policy's outputs in a model, and where that model keeps the policy."""

import os
import re
from typing import Any, NamedTuple

from rto_tf.base import files
from rto_tf.base.messages import InputError

DEFAULT_PREFIX = "rto"
# What the component calls the file in its `policy` folder.
POLICY_FILE = "policy.json"

_EXTRA = "assets.extra"
_ENDING = "_policy.json"


class OutputNames(NamedTuple):
    """What applying a policy adds, to a model's outputs or to a file's columns."""

    prediction: str
    decision: str
    known_group: str


def check_prefix(prefix: Any) -> str:
    """Returns a prefix that suits both an output's name and, on any system, a file's."""
    if not isinstance(prefix, str) or not re.fullmatch("[a-z][a-z0-9_]{0,63}", prefix):
        raise InputError(
            "{@prefix} must be up to 64 lower-case letters, digits and underscores, starting with "
            'a letter, such as "approve"; got {prefix!r}.'
        )
    return prefix


def output_names(prefix: str = DEFAULT_PREFIX) -> OutputNames:
    """Returns the names of the outputs that a policy adds under a prefix."""
    return OutputNames(*(f"{prefix}_{name}" for name in OutputNames._fields))


def policy_in_saved_model(prefix: str = DEFAULT_PREFIX) -> str:
    """Returns where, inside a SavedModel, the policy with this prefix is kept."""
    return f"{_EXTRA}/{prefix}{_ENDING}"


def attachment_in_saved_model(prefix: str) -> str:
    """Returns where a SavedModel says which of its scores the policy with this prefix adjusts."""
    return f"{_EXTRA}/{prefix}_score.json"


def prefixes_in(folder: files.PathLike) -> list[str]:
    """Returns the prefixes of the policy files in a SavedModel, in order of name."""
    names = files.names_in(files.join(folder, _EXTRA))
    return sorted(name.removesuffix(_ENDING) for name in names if name.endswith(_ENDING))


def policy_file_at(path: files.PathLike, prefix: str | None) -> str:
    """Returns the policy file that `Policy.load` means."""
    is_folder = files.is_folder(path)
    prefixes = prefixes_in(path) if is_folder else []
    if prefix is not None or len(prefixes) > 1:
        if prefix not in prefixes:
            raise InputError(
                "{path} holds policies under the prefixes: {prefixes!l}. {@prefix} must name one "
                "of them, and is left out for a policy file; got {prefix!r}.",
                path=os.fspath(path),
            )
        prefixes = [prefix]
    if prefixes:
        return files.join(path, policy_in_saved_model(prefixes[0]))
    if is_folder and not files.exists(files.join(path, POLICY_FILE)):
        raise InputError(
            "{path} is a folder with no {names[0]} and no {names[1]}. Pass a policy file, or a "
            "SavedModel that rto-tf exported.",
            path=os.fspath(path),
            names=(policy_in_saved_model(), POLICY_FILE),
        )
    return files.join(path, POLICY_FILE) if is_folder else os.fspath(path)
