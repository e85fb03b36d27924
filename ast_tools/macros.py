"""These macros mark a place inside a function. Each also works when the function is undecorated."""

from ast_tools.decorators import unroll_by
from ast_tools.markers import fork, inline, section, unroll

__all__ = ["fork", "inline", "section", "unroll", "unroll_by"]
