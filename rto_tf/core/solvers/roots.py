"""The root of a falling function that may be flat in places and may jump."""

from collections.abc import Callable


def bracket_root(
    function: Callable[[float], float], left: float, right: float, tolerance: float
) -> tuple[float, float]:
    """Narrows [left, right] to `tolerance` around the point where `function` stops being positive.

    This is regula falsi with the Illinois correction, which is quick on the linear pieces, and
    it bisects whenever three steps have not halved the bracket.
    """
    above, below = function(left), function(right)
    if above <= 0:
        return left, left
    if below > 0:
        return right, right
    widths = [4 * (right - left)] * 3
    last_side = 0
    while (width := right - left) > tolerance:
        fraction = above / (above - below) if width <= widths[-3] / 2 else 0.5
        widths.append(width)
        # Staying off the ends lets a step cross a root that one end has all but reached.
        point = min(max(left + fraction * width, left + tolerance / 2), right - tolerance / 2)
        if not left < point < right:
            break
        value = function(point)
        if value > 0:
            left, above, below = point, value, below / 2 if last_side > 0 else below
        else:
            right, below, above = point, value, above / 2 if last_side < 0 else above
        last_side = 1 if value > 0 else -1
    return left, right
