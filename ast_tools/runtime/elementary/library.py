"""This table maps the name of each elementary function to its definition."""

from __future__ import annotations

from ast_tools.runtime.elementary import (
    error_function,
    exponential,
    inverse_trigonometric,
    logarithmic,
    powers,
    routines,
    trigonometric,
)

DEFINITIONS: dict[str, routines.Definition] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "complex_exp": exponential.complex_exp,
    "log": logarithmic.log,
    "log2": logarithmic.log2,
    "log10": logarithmic.log10,
    "log1p": logarithmic.log1p,
    "pow": powers.power,
    "cbrt": powers.cbrt,
    "hypot": powers.hypot,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": inverse_trigonometric.asin,
    "acos": inverse_trigonometric.acos,
    "atan": inverse_trigonometric.atan,
    "atan2": inverse_trigonometric.atan2,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
}
