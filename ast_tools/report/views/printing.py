"""Telling `print(view)` from every other request for a view's text.

`print` and `str` both call `__str__`, which is not told where its result goes. The caller's
bytecode does say so. Whatever is not recognised counts as not printing, and gets plain text.
"""

from __future__ import annotations

import builtins
import dis
from types import FrameType

_CALLS = ("CALL", "CALL_FUNCTION")
_PADDING = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL")


def is_printing(frame: FrameType | None) -> bool:
    """Whether the frame is inside a call of the built-in `print` that has no keywords."""
    if frame is None:
        return False
    every = list(dis.get_instructions(frame.f_code))
    at = max(n for n, step in enumerate(every) if step.offset <= frame.f_lasti)
    while every[at].opname in _PADDING:
        at += 1
    if every[at].opname not in _CALLS:
        return False
    before = [step for step in every[:at] if step.opname != "EXTENDED_ARG"]
    if before[-1].opname == "PRECALL":
        before.pop()
    if before[-1].opname == "KW_NAMES":
        return False
    # Step back over the code of the arguments, to the instruction that loads the function.
    missing = every[at].arg or 0
    while missing > 0 and before:
        step = before.pop()
        missing -= dis.stack_effect(step.opcode, step.arg)
    if before and before[-1].opname == "PUSH_NULL":
        before.pop()
    if missing or not before or before[-1].opname not in ("LOAD_GLOBAL", "LOAD_NAME"):
        return False
    callee = before[-1]
    if any(step.is_jump_target for step in every[: at + 1] if step.offset > callee.offset):
        return False
    scopes = [frame.f_locals] * (callee.opname == "LOAD_NAME") + [frame.f_globals, frame.f_builtins]
    found = next((scope[callee.argval] for scope in scopes if callee.argval in scope), None)
    return found is builtins.print and type(found) is type(len)
