"""Checks the values that describe a rule, one for each group, as a `Policy` is given them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rto_tf.core.checks import check_number
from rto_tf.core.data.groups import check_group, check_group_count
from rto_tf.core.messages import InputError
from rto_tf.core.rules.curve import MOST_KNOTS
from rto_tf.core.types import Group


def _threshold(value: Any) -> float:
    is_plain = type(value) is float and abs(value) < 1e300
    # Adding 0.0 turns -0.0 into 0.0, so that equal policies make equal files.
    return (value if is_plain else check_number("thresholds", value)) + 0.0


def _width(value: Any) -> float:
    if (width := check_number("widths", value)) <= 0:
        raise InputError("Each of {@widths} must be above 0; got {width}.", width=width)
    return width


def _curve(value: Any) -> tuple[tuple[float, ...], ...]:
    try:
        knots = np.array(value)
    except ValueError:
        knots = np.zeros(0)
    is_pair = knots.ndim == 2 and len(knots) == 2 and 0 < knots.shape[1] <= MOST_KNOTS
    if is_pair and knots.dtype.kind in "iuf" and (abs(knots) < 1e300).all():
        at, values = knots + 0.0
        if (np.diff(at) > 0).all() and (np.diff(values) >= 0).all():
            return tuple(at.tolist()), tuple(values.tolist())
    raise InputError(
        "Each of {@curves} must be (scores, values): up to {most:,} rising scores, and as many "
        "finite values that never fall; got {value!r}.",
        most=MOST_KNOTS,
        value=value,
    )


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "thresholds": _threshold,
    "widths": _width,
    "curves": _curve,
}
PARAMETERS = tuple(_CHECKS)


def checked_parameters(
    given: Mapping[str, Any], needed: tuple[str, ...], arity: int
) -> dict[str, dict[Group, Any]]:
    """Returns {group: value} for each of PARAMETERS. Those that are not `needed` must be empty."""
    checked: dict[str, dict[Group, Any]] = {name: {} for name in PARAMETERS}
    for name in needed:
        if not isinstance(given[name], Mapping) or not given[name]:
            raise InputError(
                "{name!a} must map groups to numbers; got {given!r}.", name=name, given=given[name]
            )
    groups = given[needed[0]]
    check_group_count(len(groups))
    for group in groups:
        check_group(needed[0], group, arity)
    for name in PARAMETERS:
        if set(given[name] or ()) != (groups.keys() if name in needed else set()):
            raise InputError(
                "This policy's criterion takes {needed!l}, each for the same groups; got "
                "{name!a} for {groups!l}.",
                needed=needed,
                name=name,
                groups=list(given[name] or ()),
            )
        if name in needed:
            checked[name] = {group: _CHECKS[name](given[name][group]) for group in groups}
    return checked
