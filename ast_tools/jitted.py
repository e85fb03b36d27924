"""Pickles of `njit` functions name these classes by this path, which must therefore stay."""

from ast_tools.dropin.dispatcher import Jitted, _Options

__all__ = ["Jitted", "_Options"]
