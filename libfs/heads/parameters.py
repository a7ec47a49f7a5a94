"""Kinds of head parameter, and the check that a value is of its kind."""

import math
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

Positive = Annotated[float, Real, lambda value: 0 < value < math.inf, "a positive number"]
NonNegative = Annotated[float, Real, lambda value: 0 <= value < math.inf, "a number, 0 or more"]
Count = Annotated[int, Integral, lambda value: value >= 0, "a whole number, 0 or more"]
PositiveCount = Annotated[int, Integral, lambda value: value > 0, "a whole number, 1 or more"]


def expectation_missed(value: Any, kind: Any) -> str | None:
    """What `kind` expects, in words, if `value` is something else. Other kinds accept anything."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        missed = [expectation_missed(value, option) for option in arguments]
        return " or ".join(filter(None, missed)) if all(missed) else None
    if origin is Annotated:
        _, number, accepts, words = arguments
        return None if isinstance(value, number) and not isinstance(value, bool) and accepts(value) else words
    if origin is Literal:
        return None if value in arguments else " or ".join(map(repr, arguments))
    if kind is bool:
        return None if isinstance(value, bool | np.bool_) else "true or false"
    if kind in (NoneType, np.random.RandomState) and not isinstance(value, kind):
        return "none" if kind is NoneType else "a RandomState"
    return None
