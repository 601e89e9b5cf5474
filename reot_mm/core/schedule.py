"""How the prior moves during training."""

from reot_mm.errors import BadValue


def linear_ramp(time: float, begin: float, end: float) -> float:
    """Eq. 38: 0 before ``begin``, 1 from ``end``, linear between. Equal times give a step.

    >>> [linear_ramp(time, begin=1, end=3) for time in range(5)]
    [0.0, 0.0, 0.5, 1.0, 1.0]
    """
    if end < begin:
        raise BadValue(f"end must be at least begin ({begin}), got {end}.")
    if time >= end:
        return 1.0
    if time <= begin:
        return 0.0
    return (time - begin) / (end - begin)
