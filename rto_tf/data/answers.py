"""Reads what an auditor's table has besides scores: named answers, and counts of people."""

import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from rto_tf.base.messages import InputError, Message, offenders
from rto_tf.base.types import ArrayLike, Bools, Floats
from rto_tf.data.columns import factorize
from rto_tf.data.inputs import check_length, read_numbers
from rto_tf.data.values import LARGEST_WHOLE_FLOAT, appearance, text_of


def are_several(positive: Any) -> bool:
    """Says whether `positive_label` or `positive_decision` is a list of values."""
    return isinstance(positive, Iterable) and not isinstance(positive, str | bytes | numbers.Number)


def read_answers(name: str, column: ArrayLike, argument: str, positive: Any) -> Floats:
    """Returns 1 where a column has a value that `argument` names, NaN for none, and else 0."""
    coded, is_list = factorize(name, column).used(), are_several(positive)
    texts = [text_of(name, level) for level in coded.levels]
    yeses = [text_of(argument, value) for value in (positive if is_list else [positive])]
    texts = [None if is_list and text and is_not_known(text, yeses) else text for text in texts]
    found = list(dict.fromkeys(filter(None, texts)))
    if is_list:
        check_positives(Message("{name!a}", name=name), found, argument, yeses)
    elif not yeses[0] or len({*found, *yeses}) > 2:
        raise InputError(
            "{name!a} must hold {argument!a} ({positive!r}) or one other value in every row; got "
            "{found!l}. Check the spelling. If all the other values are a no, pass a list of those "
            "that mean yes.",
            name=name,
            argument=argument,
            positive=positive,
            found=found,
        )
    answers = [np.nan if text is None else text in yeses for text in texts]
    return np.array(answers, dtype=np.float64)[coded.codes]


def is_not_known(text: str, yeses: Collection[Any]) -> bool:
    """Says whether a value beside a list of yeses means that there is no answer, and not a no."""
    return text.casefold() in ("unknown", "?") and text not in yeses


def check_positives(
    column: Message | str, found: Collection[str], argument: str, yeses: Collection[Any]
) -> None:
    """Refuses a list of yeses that may be misspelt, since any other value counts as a no."""
    noes = [text for text in found if text not in yeses]
    absent = [text for text in yeses if text not in found]
    if not yeses or not all(yeses) or (absent and len(noes) > 1):
        raise InputError(
            "{argument!a} must name values of {column}, which holds {found!l}; got {yeses!l}. "
            "Check the spelling, and leave out a value that no row has.",
            column=column,
            argument=argument,
            yeses=list(yeses),
            found=found,
        )
    looks = set(map(appearance, yeses))
    if alike := [text for text in noes if appearance(text) in looks]:
        raise InputError(
            "{column} holds {alike!l}, which would count as a no, and looks like one of "
            "{argument!a} ({yeses!l}). Name it too, or spell them one way.",
            column=column,
            alike=alike,
            argument=argument,
            yeses=list(yeses),
        )


def are_counts(values: Floats) -> Bools:
    """Says for each number whether it can be a number of people."""
    return (values >= 0) & (values <= LARGEST_WHOLE_FLOAT) & (values == values.round())


def read_counts(counts: ArrayLike, rows: int) -> Floats:
    """Returns how many people each row stands for."""
    values = read_numbers("counts", counts).reshape(-1)
    check_length("counts", len(values), rows)
    if (bad := ~are_counts(values)).any():
        raise InputError(
            "{@counts} must be whole numbers of people, 0 or more, but {offenders}. For weights, "
            "pass {@sample_weight}.",
            offenders=offenders(values, bad),
        )
    return values
