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
        expectations = []
        for option in arguments:
            missed = expectation_missed(value, option)
            if missed is None:
                return None
            expectations.append(missed)
        return " or ".join(expectations)
    if origin is Annotated:
        _, number_type, in_range, words = arguments
        is_number = isinstance(value, number_type) and not isinstance(value, bool)
        return None if is_number and in_range(value) else words
    if origin is Literal and value not in arguments:
        return " or ".join(map(repr, arguments))
    if kind is bool and not isinstance(value, bool | np.bool_):
        return "true or false"
    if kind is NoneType and value is not None:
        return "none"
    if kind is np.random.RandomState and not isinstance(value, kind):
        return "a RandomState"
    return None
