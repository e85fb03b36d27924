"""Under `AST_TOOLS_VERIFY=1`, this pass makes compiled code check what the compiler has proved.

It changes the module's tree on its way to Numba, and not the text that `source()` shows:

assume(j >= 1)              ->      assume(j >= 1, "`j >= 1`, at line 7 of `smooth`")
load(a, j - 1, mask)        ->      load(a, nonnegative(j - 1, "...", mask), mask)
"""

from __future__ import annotations

import ast
import copy

_RUNTIME = ("ast_tools.runtime.scalars", "ast_tools.runtime.vectors")
# These vector accesses do not wrap a negative index. Each has its mask at this position.
_MASK_POSITIONS = {"load": 2, "store": 3, "compress": 3}
_CHECK = "nonnegative__"


def insert_checks(module: ast.Module) -> ast.Module:
    """Add the run-time checks to a module in place, and return it."""
    imported = {
        alias.asname or alias.name: alias.name
        for node in module.body
        if isinstance(node, ast.ImportFrom) and node.module in _RUNTIME
        for alias in node.names
    }
    calls = [
        (function.name, node, imported[node.func.id])
        for function in module.body
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        if node.func.id in imported and not node.keywords
    ]
    # Every message is formatted before any call changes, since calls may be nested.
    checks = [(call, callee, _format_claim(name, call, callee)) for name, call, callee in calls]
    for call, callee, claim in checks:
        if callee == "assume" and len(call.args) == 1:
            call.args.append(ast.Constant(claim))
        elif callee in _MASK_POSITIONS and len(call.args) <= _MASK_POSITIONS[callee] + 1:
            given = [
                call.args[1],
                ast.Constant(claim),
                *copy.deepcopy(call.args[_MASK_POSITIONS[callee] :]),
            ]
            if callee == "compress":
                given.append(ast.Constant(True))  # the `packs` argument of `nonnegative`
            call.args[1] = ast.Call(ast.Name(_CHECK, ast.Load()), given, [])
    if _MASK_POSITIONS.keys() & imported.values():
        check = ast.alias("nonnegative", _CHECK)
        module.body.insert(1, ast.ImportFrom("ast_tools.runtime.checks", [check], 0))
    return ast.fix_missing_locations(module)


def _format_claim(function: str, call: ast.Call, callee: str) -> str:
    place = f"at line {call.lineno} of `{function}`"
    if callee in _MASK_POSITIONS:
        element = ast.Subscript(call.args[0], call.args[1], ast.Load())
        return f"no lane of `{ast.unparse(element)}` has a negative index, {place}"
    return f"`{', '.join(map(ast.unparse, call.args))}`, {place}"
