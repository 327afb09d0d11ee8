"""Results as pandas DataFrames. pandas is no dependency, so it is imported only when asked for."""

from collections.abc import Iterable, Mapping
from typing import Any

from rto_tf.base.types import Group
from rto_tf.data.groups import parts_of


def frame_of(rows: Iterable[Mapping[str, Any]]) -> Any:
    """Returns a row for each mapping.

    A pair (low, high) takes two columns, None becomes NaN, and a figure that no row has is dropped.
    """
    import pandas as pd

    def flat(row: Mapping[str, Any]) -> dict[str, Any]:
        cells = {}
        for name, value in row.items():
            if isinstance(value, tuple):
                cells[f"{name}_low"], cells[f"{name}_high"] = value
            elif value is not None:
                cells[name] = value
        return cells

    return pd.DataFrame(map(flat, rows))


def frame_by_group(rows: Mapping[Group, Mapping[str, Any]], features: tuple[str, ...]) -> Any:
    """Returns `frame_of` the rows, indexed by group. A cross has a level for each feature."""
    import pandas as pd

    index = pd.MultiIndex.from_tuples(map(parts_of, rows), names=features or ("group",))
    return frame_of(rows.values()).set_axis(
        index if len(features) > 1 else index.get_level_values(0)
    )
