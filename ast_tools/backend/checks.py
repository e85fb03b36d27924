"""Making a rewritten module check its claims at run time, under `AST_TOOLS_VERIFY=1`.

The module's tree changes on its way to Numba, and the text that `source()` shows does not:

assume(j >= 1)              ->      assume(j >= 1, "`j >= 1`, at line 7 of `smooth`")
load(a, j - 1, mask)        ->      load(a, nonnegative(j - 1, "...", mask), mask)
"""

from __future__ import annotations

import ast
import copy

_RUNTIME = ("ast_tools.runtime.scalars", "ast_tools.runtime.vectors")
# The vector accesses that do not count from the end, each with the position of its mask.
_MASKS = {"load": 2, "store": 3, "compress": 3}
_CHECK = "nonnegative__"


def with_checks(module: ast.Module) -> ast.Module:
    """Change the tree in place, and return it."""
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
    # Every claim is quoted before any call changes, since one call may stand inside another.
    checks = [(call, callee, _claim(name, call, callee)) for name, call, callee in calls]
    for call, callee, claim in checks:
        if callee == "assume" and len(call.args) == 1:
            call.args.append(ast.Constant(claim))
        elif callee in _MASKS and len(call.args) <= _MASKS[callee] + 1:
            given = [call.args[1], ast.Constant(claim), *copy.deepcopy(call.args[_MASKS[callee] :])]
            if callee == "compress":
                given.append(ast.Constant(True))
            call.args[1] = ast.Call(ast.Name(_CHECK, ast.Load()), given, [])
    if _MASKS.keys() & imported.values():
        check = ast.alias("nonnegative", _CHECK)
        module.body.insert(1, ast.ImportFrom("ast_tools.runtime.checks", [check], 0))
    return ast.fix_missing_locations(module)


def _claim(function: str, call: ast.Call, callee: str) -> str:
    place = f"at line {call.lineno} of `{function}`"
    if callee in _MASKS:
        element = ast.Subscript(call.args[0], call.args[1], ast.Load())
        return f"no lane of `{ast.unparse(element)}` has a negative index, {place}"
    return f"`{', '.join(map(ast.unparse, call.args))}`, {place}"
