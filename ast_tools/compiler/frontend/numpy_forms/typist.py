"""The `Typist` finds the sample of an operation that has no form, and explains one that fails."""

from __future__ import annotations

import ast
import copy
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ast_tools.compiler import ir
from ast_tools.compiler.frontend.numpy_forms import operands
from ast_tools.compiler.frontend.numpy_forms.operands import UNKNOWN, Operand, Rebuild
from ast_tools.compiler.ir import syntax
from ast_tools.compiler.ir.types import Type
from ast_tools.errors import Span, UntranslatableError

Retype = Callable[[Sequence[Type], ir.Function], ir.Function]

_LARGEST = 8  # A larger constant may be a length, and samples must stay small.
# The nearest form that works, for the functions that people miss most.
_NEAREST = {
    **dict.fromkeys(("apply_along_axis", "vectorize", "piecewise"), "Write it as a loop"),
    **dict.fromkeys(("r_", "c_", "block", "insert"), "Use `np.concatenate`"),
    "polyfit": "Use `np.linalg.lstsq` on `np.vander(x, degree + 1)`",
    "reduceat": "Reduce each slice in a loop",
    "histogram2d": "Use `np.add.at` with two index arrays",
    "lexsort": "Call `np.argsort(key, kind='mergesort')` for each key",
}


class Typist:
    def __init__(
        self, function: ir.Function, retype: Retype, type_of: Callable[[object], Type]
    ) -> None:
        self.function, self.retype, self.type_of = function, retype, type_of
        self.operations: dict[ast.AST, tuple[Rebuild, Sequence[Operand]]] = {}
        self.answers: dict[object, Any] = {}
        self.has_forms = False  # whether the function needed any, and so is NumPy code

    def evaluate(self, build: Rebuild, given: Sequence[Operand], is_exact: bool) -> Any:
        """Run the operation on its operands' samples. Return `UNKNOWN` if that fails."""
        if any(operands.is_opaque(operand.sample) for operand in given):
            return UNKNOWN
        samples = (x.sample if is_exact else _shrink(x.sample) for x in given)
        scope = {f"x{at}": sample for at, sample in enumerate(samples)}
        text = ast.unparse(build([syntax.name(name) for name in scope]))
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                return eval(text, scope)
        except Exception:
            return UNKNOWN

    def ask(self, build: Rebuild, given: Sequence[Operand]) -> Any:
        """Return a sample of the type that Numba gives the operation, or else `UNKNOWN`."""
        try:
            return self._infer(build, given)
        except Exception:
            return UNKNOWN

    def _infer(self, build: Rebuild, given: Sequence[Operand]) -> Any:
        variables = [x for x in given if not x.is_constant and not syntax.is_bound(x.node)]
        types = {f"x{given.index(x)}": operands.type_of(x.sample) for x in variables}
        known = [type_ for type_ in types.values() if type_]
        if len(known) < len(types):
            return UNKNOWN
        nodes = [syntax.name(f"x{given.index(x)}") if x in variables else _bare(x) for x in given]
        assignment = ir.assign("result", build(nodes))
        key = syntax.key(assignment.node), *known, *(id(x.sample) for x in given if x.is_constant)
        if key not in self.answers:
            (definition,) = ast.parse(f"def operation({', '.join(types)}): pass").body
            probe = replace(self.function, node=definition, body=ir.clone((assignment,)))  # type: ignore[arg-type]
            (result,) = (self.retype(known, probe).types or {})["result"]
            self.answers[key] = operands.sample_of(result)
        return self.answers[key]

    def remember(self, subject: ast.AST, build: Rebuild, given: Sequence[Operand]) -> None:
        self.operations[subject] = build, given

    def diagnose(self, error: Exception, lines: Sequence[str]) -> UntranslatableError | None:
        """Return a refusal for the first of NumPy's calls that Numba cannot type, or its line."""
        for subject, (build, given) in self.operations.items():
            if not _is_numpy(subject, given):
                continue
            try:
                self._infer(build, given)
            except Exception:
                return self._refuse(subject, build, given)
        line = getattr(getattr(error, "loc", None), "line", 0)
        if not self.has_forms or not 0 < line <= len(lines):
            return None
        text, file = lines[line - 1], self.function.span.file
        span = Span(file, line, text, len(text) - len(text.lstrip()), len(text))
        said = [x.strip(" >") for x in str(error).splitlines() if x.strip() and "pipeline" not in x]
        cause = " ".join(said[: 1 + said[0].endswith(":")])
        remedy = "Give each variable and each returned value one rank and dtype, or split the line."
        return UntranslatableError("cannot compile this line", span, f"Numba says: {cause}", remedy)

    def _refuse(
        self, subject: ast.AST, build: Rebuild, given: Sequence[Operand]
    ) -> UntranslatableError:
        called = syntax.key(getattr(subject, "func", getattr(subject, "value", subject)))
        data = [x.sample for x in given if x.is_numeric and not x.is_constant]
        kinds = " and ".join(dict.fromkeys(map(operands.describe, data))) or "these arguments"
        cause = f"Neither Numba nor ast_tools has it for {kinds}."
        remedy = _NEAREST.get(
            called.rpartition(".")[2], "Call it outside the kernel, and pass its result"
        )
        for at, keyword in enumerate(getattr(subject, "keywords", ())):

            def without(nodes: list[ast.expr], at: int = at) -> ast.expr:
                call: Any = build(nodes)
                return syntax.copy_with(call, keywords=call.keywords[:at] + call.keywords[at + 1 :])

            if not operands.is_opaque(self.ask(without, given)):
                cause = f"Neither Numba nor ast_tools has it with `{keyword.arg}=`."
                remedy = f"It works without `{keyword.arg}=`"
                remedy += ", so call it on each row or column in a loop" * (keyword.arg == "axis")
        span = syntax.span_of(subject)
        return UntranslatableError(f"cannot compile `{called}`", span, cause, f"{remedy}.")


def _bare(operand: Operand) -> ast.expr:
    """Return an expression for a constant or a global that reads no variable."""
    if operand.is_constant:
        return operands.constant(operand.sample).node
    return syntax.global_name(syntax.bound_to(operand.node), "known")


def _is_numpy(subject: ast.AST, given: Sequence[Operand]) -> bool:
    """Whether the operation is a function or an object of NumPy's, or a member of an array."""
    if not isinstance(subject, ast.Call | ast.Attribute | ast.Subscript):
        return False
    owner = given[0].sample
    member = getattr(getattr(subject, "func", subject), "attr", "")
    if member and given[0].is_numeric and not hasattr(owner, member):
        return False  # It is a mistake in NumPy too, and Numba's error says so.
    homes = (str(getattr(x, "__module__", "")) for x in (owner, type(owner)))
    return any(home.partition(".")[0] == "numpy" for home in homes)


def _shrink(sample: Any) -> Any:
    if isinstance(sample, tuple | list):
        return (tuple if isinstance(sample, tuple) else type(sample))(map(_shrink, sample))
    if isinstance(sample, np.ndarray):
        return copy.copy(sample)
    is_large = type(sample) in (int, float) and not 1 / _LARGEST <= abs(sample or 1) <= _LARGEST
    return type(sample)(2) if is_large else sample
