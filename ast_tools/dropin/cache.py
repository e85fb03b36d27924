"""Under `cache=True`, `njit` keeps its disk cache entries where Numba would, by Numba's rules.

An entry is out of date once the function's own file changes. As in Numba, and unlike a kernel's
fingerprint, this misses changes to other files, but it can cache any function that Numba can.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ast_tools.backend import cache, callees, fingerprint
from ast_tools.numba_api.callees import flags_of
from ast_tools.numba_api.dispatchers import CacheRules


class SourceFileEntry(cache.Entry):
    """The entry for one signature. `variant` describes what Numba's key leaves out."""

    def __init__(self, function: Any, rules: CacheRules, signature: Any, variant: str) -> None:
        # Different types can print alike, so `_are_current` confirms a hit by comparing the types.
        text = " ".join(map(str, (signature.return_type, *signature.args)))
        key = fingerprint.cache_key(f"{variant} {rules.key(text)}", False, ())
        revision = hashlib.sha256(repr(rules.source_stamp).encode()).hexdigest()
        self._prefix = f"{rules.stem}.{revision[:8]}"
        # The suffix is Numba's, so that the usual ways to clear its cache remove these files too.
        super().__init__(rules.folder / f"{self._prefix}{key[:16]}.nbc")
        self._function, self._rules = function, rules
        self._dependencies = rules.source_stamp, key, signature.return_type, signature.args

    def load(self) -> tuple[Any, Any] | None:
        if (loaded := super().load()) is None:
            return None
        self._rules.log("loaded from", self._path)
        result, (metadata, flags, state) = loaded
        if state is not None and state == fingerprint.try_fingerprint(self._function):
            result = callees.restore_snapshot(self._function, result, flags)
        return result, metadata

    def save(self, result: Any, metadata: object) -> None:
        if self._rules.check_cacheable(result):
            # The flags and the fingerprint let a later process inline this function as this one
            # does. Otherwise its callers would get other tiles, and so other bits in float sums.
            flags, state = flags_of(result), None
            if flags and callees.callees_have_flags(self._function, flags):
                state = fingerprint.try_fingerprint(self._function)
            self._store(result, (metadata, flags, state), self._dependencies)
            self._rules.log("saved to", self._path)
            # Nothing else would remove the entries for earlier revisions of the source file.
            with contextlib.suppress(OSError):
                for path in list_entries(self._rules):
                    if not path.name.startswith(self._prefix):
                        path.unlink(missing_ok=True)

    def _are_current(self, dependencies: Any) -> bool:
        return dependencies == self._dependencies


def list_entries(rules: CacheRules) -> list[Path]:
    """Return the entries of every signature of one function."""
    name = re.compile(rf"{re.escape(rules.stem)}\.[0-9a-f]{{24}}\.nbc")
    return [path for path in rules.folder.glob("*.nbc") if name.fullmatch(path.name)]


def format_options(options: Mapping[str, Any]) -> str:
    """Return a text for a dispatcher's options that is the same in every process."""
    parts = []
    for name, given in sorted(options.items()):
        value = getattr(given, "flags", given)  # `fastmath` may be one of Numba's flag objects.
        if name != "inline":  # This concerns only callers, and may be a function.
            parts.append((name, sorted(value) if isinstance(value, set) else value))
    return repr(parts)
