"""Names for the types that pass between modules."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]

# One feature's value, or a tuple of values for a cross.
Group: TypeAlias = str | tuple[str, ...]

# What a user may pass as a column: a list, an array, a Series, a tensor.
ArrayLike: TypeAlias = Any

# Rows per pass over a column: few enough that the arrays in between stay in the processor's cache.
CHUNK = 32_768
