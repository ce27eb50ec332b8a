"""Results as the values of strict JSON."""

import math
from typing import Any

lazy import numpy as np


def to_json_value(value: Any) -> Any:
    """`value` with lists for arrays and tuples, strings for keys, and None for NaN and infinity."""
    match value:
        case np.ndarray() if value.dtype.kind in "biuf" and np.isfinite(value).all():
            return value.tolist()
        case np.ndarray() | np.generic():
            return to_json_value(value.tolist())
        case dict():
            return {str(key): to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [to_json_value(item) for item in value]
        case float() if not math.isfinite(value):
            return None
    return value
