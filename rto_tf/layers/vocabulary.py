"""Checks a layer's list of groups."""

import collections
from typing import Any

from rto_tf.core.data.groups import check_group_count, group_of, parts_of
from rto_tf.core.data.values import dtype_of, text_of
from rto_tf.core.messages import InputError
from rto_tf.core.types import Group


def read_vocabulary(
    vocabulary: Any, features: tuple[str, ...]
) -> tuple[tuple[Group, ...], tuple[str, ...]]:
    """Returns the groups in their one spelling, and the type of each group feature."""
    if hasattr(vocabulary, "numpy"):
        vocabulary = vocabulary.numpy()
    if hasattr(vocabulary, "tolist"):
        vocabulary = vocabulary.tolist()
    if not isinstance(vocabulary, list | tuple | range) or not vocabulary:
        raise InputError(
            '{@vocabulary} must be a list of groups, such as ["Female", "Male"]; got '
            "{vocabulary!r}. Leave it out to have `adapt` find the groups.",
            vocabulary=vocabulary,
        )
    check_group_count(len(vocabulary))
    entries = [entry if isinstance(entry, list | tuple) else (entry,) for entry in vocabulary]
    arity = len(features) or len(entries[0]) or 1
    groups = []
    for entry in entries:
        parts = [text for value in entry if (text := text_of("vocabulary", value))]
        if not len(entry) == len(parts) == arity:
            raise InputError(
                "Each group in {@vocabulary} must have {arity} value(s), one a group feature and "
                "none missing; got {entry!r}.",
                arity=arity,
                entry=entry,
            )
        groups.append(group_of(parts))
    if repeated := [group for group, count in collections.Counter(groups).items() if count > 1]:
        raise InputError(
            "{@vocabulary} lists {repeated!l} twice. List each group once.", repeated=repeated
        )
    return tuple(groups), tuple(dtype_of(column) for column in zip(*entries, strict=True))


def stored_vocabulary(vocabulary: tuple[Group, ...]) -> list[str | list[str]]:
    """Returns the groups as JSON holds them."""
    return [group if isinstance(group, str) else list(parts_of(group)) for group in vocabulary]
