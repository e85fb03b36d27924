"""Under `cache=True`, `njit` keeps its disk cache entries where Numba would, by Numba's rules.

An entry is out of date once the function's own file changes. As in Numba, and unlike a kernel's
fingerprint, this misses changes to other files, but it can cache any function that Numba can.
"""

from __future__ import annotations

import re
from typing import Any

from ast_tools.backend import cache, fingerprint
from ast_tools.numba_api.dispatchers import CacheRules


class SourceFileEntry(cache.Entry):
    """The entry for one signature. `variant` holds the options that Numba's key leaves out."""

    def __init__(self, rules: CacheRules, signature: Any, variant: str) -> None:
        # Types have no exact text, so the name only tells entries apart, and `==` confirms a hit.
        text = " ".join(map(str, (signature.return_type, *signature.args)))
        key = fingerprint.cache_key(f"{variant} {rules.key(text)}", False, ())
        # The suffix is Numba's, so that the usual ways to clear its cache remove these files too.
        super().__init__(rules.folder / f"{rules.stem}.{key[:16]}.nbc")
        self._rules = rules
        # An edit changes only the dependencies, so the new code replaces the old file.
        self._dependencies = rules.source_stamp, key, signature.return_type, signature.args

    def load(self) -> tuple[Any, Any] | None:
        if loaded := super().load():
            self._rules.log("loaded from", self._path)
        return loaded

    def save(self, result: Any, metadata: object) -> None:
        if self._rules.check_cacheable(result):
            self._store(result, metadata, self._dependencies)
            self._rules.log("saved to", self._path)

    def _are_current(self, dependencies: Any) -> bool:
        return dependencies == self._dependencies


def remove_entries(rules: CacheRules) -> None:
    """Remove the entries of every signature of one function."""
    for path in rules.folder.glob("*.nbc"):
        if re.fullmatch(rf"{re.escape(rules.stem)}\.[0-9a-f]{{16}}\.nbc", path.name):
            path.unlink(missing_ok=True)
