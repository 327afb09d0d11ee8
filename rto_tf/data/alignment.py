"""Refuses pandas columns that hold the same rows in different orders."""

import itertools

from rto_tf.base.messages import InputError
from rto_tf.base.types import ArrayLike


def check_aligned(*groups: ArrayLike, **columns: ArrayLike) -> None:
    """Refuses two columns that have one index in two orders, as rows are paired by position."""
    named = [*columns.items(), *(("groups", column) for column in groups)]
    # A list has an `index` too.
    indexes = [(name, c.index) for name, c in named if hasattr(getattr(c, "index", 0), "equals")]
    for (first, one), (second, other) in itertools.combinations(indexes, 2):
        is_alike = (len(one), one.nlevels) == (len(other), other.nlevels)
        if is_alike and not one.equals(other) and one.isin(other).all() and other.isin(one).all():
            raise InputError(
                "{first!a} and {second!a} have the same pandas index in different orders: "
                "{one!l} and {other!l}. Rows are paired by position, not by index. If the index "
                "is right, call `.sort_index()` on each; if the order is, pass `.to_numpy()`.",
                first=first,
                second=second,
                one=one,
                other=other,
            )
