"""The names of tiers and classes, and the labels that refer to them."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

from rto_tf.base.messages import InputError
from rto_tf.data.values import text_of

# A fit takes time in proportion to the cube of the number of classes.
MOST_OUTCOMES = 1000


def numbered(count: int) -> tuple[str, ...]:
    """Returns the names of outcomes that the user has not named."""
    return tuple(map(str, range(count)))


def read_outcome_names(given: Any, several: bool, cutoffs: int) -> tuple[str, ...]:
    """Returns a name for each tier or class; none for classes that have not been named."""
    if given is None:
        return numbered(cutoffs + 1) if cutoffs else ()
    if not several:
        raise InputError(
            "{@outcome_names} names tiers or classes; got {given!r}. Pass a list as {@cutoff}, or "
            "{@score_type:multiclass}, or leave it out."
        )
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | Set)
    names = [text_of("outcome_names", name) for name in given] if is_list else []
    if None in names or not 2 <= len(set(names)) == len(names) <= MOST_OUTCOMES:
        raise InputError(
            "{@outcome_names} must list from 2 to {most:,} different names, in the order of the "
            "outcomes; got {given!r}.",
            most=MOST_OUTCOMES,
        )
    if cutoffs and len(names) != cutoffs + 1:
        raise InputError(
            "{@cutoff} makes {count} tiers, but {@outcome_names} has {names!l}. Name each tier, "
            "from the lowest scores to the highest.",
            count=cutoffs + 1,
        )
    return tuple(map(str, names))


def classes_of(labels: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """Returns the class that each label stands for: the one of that name, or else of that number.

    Where the names could be taken for numbers, as for one to five stars, only the names count.
    """
    by_number = not all(map(str.isdigit, names)) and {*names}.isdisjoint(numbered(len(names)))
    known = {
        name: c for each in (numbered(len(names) * by_number), names) for c, name in enumerate(each)
    }
    if strays := [label for label in labels if label not in known]:
        raise InputError(
            "{@labels} holds {strays!l}, and the classes are {names!l}{numbers}. Correct those "
            "labels, or name the columns of the scores with {@outcome_names}.",
            strays=strays,
            numbers=f", or 0 to {len(names) - 1}" * by_number,
        )
    return known


def check_order(argument: str, found: Sequence[str], names: Sequence[str]) -> None:
    """Refuses columns that have the classes' names in another order."""
    if sorted(found) == sorted(names) and list(found) != list(names):
        raise InputError(
            "{argument!a} has the classes in the order {found!l}, and {@outcome_names} in the "
            "order {names!l}. Put them in one order."
        )
