"""Reads predicted classes, which are numbers or text."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rto_tf.base.messages import InputError, offenders
from rto_tf.base.types import ArrayLike, Floats
from rto_tf.data.columns import factorize
from rto_tf.data.display import reading_order
from rto_tf.data.outcomes import MOST_OUTCOMES, classes_of, numbered
from rto_tf.data.values import appearance, text_of


def class_names(outcomes: ArrayLike, labels: ArrayLike | None = None) -> tuple[str, ...]:
    """Returns the classes that are predicted, and those that only the labels have."""
    predicted, known = (
        {text_of(name, level) or "" for level in factorize(name, column).used().levels} - {""}
        for name, column in (("outcomes", outcomes), ("labels", [] if labels is None else labels))
    )
    names = sorted(predicted | known, key=lambda name: (reading_order(name), name))
    has_fractions = any(name.replace(".", "", 1).isdigit() and "." in name for name in names)
    if not 2 <= len(names) <= MOST_OUTCOMES or has_fractions:
        raise InputError(
            "Predicted classes must be from 2 to {most:,} whole numbers or names; got {names!l}. "
            "List the classes in {@outcome_names}. For scores, pass a column for each class.",
            most=MOST_OUTCOMES,
        )
    if (known and not known & predicted) or len(set(map(appearance, names))) < len(names):
        raise InputError(
            "The predicted classes are {predicted!l} and the labels are {known!l}. Spell each "
            "class one way, or list them in {@outcome_names}.",
            predicted=sorted(predicted),
            known=sorted(known),
        )
    # Class 2 is then `classes[2]`, even if no row has class 1.
    numbers = numbered(min(2 * len(names) + 10, MOST_OUTCOMES))
    return numbers[: int(names[-1]) + 1] if set(names) <= set(numbers) else tuple(names)


def in_order(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options under which the number of a tier is a score that falls in that tier."""
    names = given["outcome_names"]
    if not names or given["cutoff"] not in (None, ()) or given["score_type"]:
        raise InputError(
            "{@ordered} is for decisions that are tiers. List them in {@outcome_names}, from the "
            "lowest up, and leave out {@cutoff} and {@score_type}."
        )
    cutoffs = [tier + 0.5 for tier in range(len(names) - 1)]
    return {"score_type": "points", "score_range": (0, len(cutoffs)), "cutoff": cutoffs}


def check_class_labels(labels: Collection[str | None], names: Sequence[str]) -> None:
    """Refuses labels of a yes or no beside named classes. Those are nearly always tiers."""
    if len(names) > 2 and {*labels} - {None, ""} == {"0", "1"} and "0" not in names:
        raise InputError(
            "{@labels} holds only 0 and 1, and the classes are {names!l}. If those are tiers, "
            "pass {@ordered}. Otherwise, give the labels by name."
        )


def read_classes(outcomes: ArrayLike, names: Sequence[str]) -> Floats:
    """Returns the number of each row's class."""
    column = factorize("outcomes", outcomes).used()
    texts = [text_of("outcomes", level) for level in column.levels]
    are_numbers = any(texts) and not any(isinstance(level, str | bytes) for level in column.levels)
    numbers = numbered(len(names))
    if are_numbers and tuple(names) != numbers and {*texts} - {None} <= {*names} & {*numbers}:
        raise InputError(
            "{@outcomes} holds {texts!l}, which may be the names of classes, or their numbers from "
            "0 as `decide` gives them. Pass the names as text.",
            texts=sorted(filter(None, texts)),
        )
    known: dict[str | None, float] = {None: np.nan}
    known.update(classes_of([], names).items())
    if strays := [text for text in texts if text not in known]:
        raise InputError(
            "{@outcomes} holds {strays!l}, and the classes are {names!l}. Correct those rows, or "
            "list every class in {@outcome_names}.",
            strays=strays,
        )
    values = np.array([known[text] for text in texts], dtype=np.float64)[column.codes]
    if (lacking := np.isnan(values)).any():
        raise InputError(
            "{@outcomes} must hold a class in every row, but {offenders}. Drop the rows that have "
            "none.",
            offenders=offenders(values, lacking),
        )
    return values
