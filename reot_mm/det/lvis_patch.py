"""Lets the ``lvis`` package run on numpy 1.24 and later, which dropped ``np.float``."""

from typing import Any

import numpy as np


class _NumpyWithFloat:
    float = float

    def __getattr__(self, name: str) -> Any:
        value = getattr(np, name)
        setattr(self, name, value)  # lvis looks names up in its inner loops
        return value


def mend_lvis() -> None:
    """Give ``lvis.eval`` alone a numpy with ``float``; numpy itself stays as it is."""
    try:
        import lvis.eval
    except ImportError:
        return
    lvis.eval.np = _NumpyWithFloat()
