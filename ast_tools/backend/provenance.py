"""A provenance records everything that the compilation of one signature consumed.

Its `key` hashes what is known beforehand: the function, its outer values, the argument types and
the inherited flags. Its `uses` are the compiled callees that typing asked for, in order. Its
`identity` hashes the key with the identities of those callees, as in a Merkle tree.

A cache entry is stored under the key. To load it, we make the same requests again, and compare the
identities. Each callee then has the flags and globals that it would have had without a cache.
"""

from __future__ import annotations

import contextlib
import hashlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

from ast_tools.backend import cache, origins
from ast_tools.backend.fingerprint import Digest, Unstable, definition_of, platform
from ast_tools.backend.recording import Recorded, record_warnings
from ast_tools.backend.settings import Recipe
from ast_tools.numba_api import callees, dispatchers, internals, requests
from ast_tools.numba_api.requests import CallerFlags

_KEY = "ast_tools_provenance"  # in the metadata of a compile result

_active: list[Provenance | Path] = []  # each compilation in progress, or the folder of a replay
_of_stored_code: weakref.WeakKeyDictionary[Any, Provenance | None] = weakref.WeakKeyDictionary()


@dataclass
class Use:
    """One compiled callee. `flags` is None if it had to exist, and was not asked for."""

    callee: weakref.ref[Any]  # a dispatcher, or a kernel
    signature: Any
    flags: CallerFlags | None
    provenance: Provenance | None = None
    is_member: bool = False  # It is part of a cycle of calls, which is stored as one entry.


class Provenance:
    """The record for one signature of `owner`, whose function and options are in `definition`.

    With `kernel`, the key covers all that this kernel can reach, since it compiles its own helpers.
    """

    def __init__(self, owner: Any, signature: Any, definition: object, kernel: Any = None) -> None:
        self.owner, self.signature = weakref.ref(owner), signature
        self.key = self.identity = ""
        self.folder: Path | None = None  # where its entry goes
        self.obstacle = ""  # why neither it nor any caller can be cached
        self.unsaved = ""  # why its own entry was not written
        self.objects: list[weakref.ref[Any]] = []
        self.uses: list[Use] = []
        self.typing_uses = 0  # The later ones were made by the rewrite.
        self.warnings: list[Recorded] = []
        self.on_change: Callable[[], None] = lambda: None
        self._inputs: Any = definition, kernel  # None once the function is typed
        self._callees: dict[int, tuple[weakref.ref[Any], bool]] = {}  # and whether it is indirect
        self._failed: set[int] = set()
        # In a cycle of calls, this is the function that was entered first, until that is typed.
        self._head: Provenance | None = None
        self.uses_extensions = False  # It or a callee reaches a user's overload or intrinsic.
        self.extensions_read_data = False  # One of those reads a global that is not a function.
        if not cache.is_enabled():
            self.refuse("AST_TOOLS_CACHE is 0")
        elif report := internals.requested_report():
            self.refuse(f"NUMBA_{report} asks for a report on its compilation")
        if not (found := self._hash()):  # Nothing is known of what it may read.
            self.uses_extensions = True
        else:
            self.key, digest = found
            self.uses_extensions, self.extensions_read_data = bool(digest.indirect), digest.has_data
            self.objects = [weakref.ref(x) for x in digest.objects if type(x).__weakrefoffset__]
            for callee in filter(_is_callee, digest.objects):
                self._callees[id(callee)] = weakref.ref(callee), id(callee) in digest.indirect

    def _hash(self) -> tuple[str, Digest] | None:
        definition, kernel = self._inputs
        digest = Digest(kernel, is_deep=kernel is not None)
        try:
            return digest.of((definition, self.signature, platform())), digest
        except Unstable as error:
            self.refuse(str(error))
            return None

    def refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Note the callees that are asked for, and the warnings that are issued."""
        _active.append(self)
        try:
            with requests.intercept(request), record_warnings(self.warnings):
                yield
        finally:
            _active.pop()

    def callees(self) -> Iterator[tuple[Any, bool]]:
        for reference, is_indirect in self._callees.values():
            if (callee := reference()) is not None:
                yield callee, is_indirect

    def _find_callee(self, dispatcher: Any) -> Any:
        """Return the value through which this function reaches a dispatcher, or None."""
        callee = getattr(dispatcher, "_kernel", dispatcher)
        return callee if id(callee) in self._callees else None

    def _require_existing(self) -> None:
        """Add the compiled callees that may have been used without a request.

        That happens to one with fixed signatures, and to one that is reached through an overload or
        passed as a value, where Numba may reuse code that it compiled for an earlier caller.
        """
        requested = {(id(use.callee()), use.signature.args) for use in self.uses}
        called = {callee for callee, _ in requested}
        for callee, is_indirect in self.callees():
            dispatcher = dispatcher_of(callee)
            is_known = id(callee) in called and not dispatchers.fixed_signatures(dispatcher)
            if dispatcher is self.owner() or (is_known and not is_indirect):
                continue
            for arguments, result in dispatcher.overloads.items():
                found = provenance_of(dispatcher, result)
                if (id(callee), arguments) in requested:
                    continue
                if found and found._head:
                    self._head = found._head
                else:
                    signature = dispatchers.parse_signature(arguments)
                    self.uses.append(Use(weakref.ref(callee), signature, None, found))

    def seal(self, result: Any) -> None:
        """Give the typed function its identity, or leave that to the cycle that it is part of."""
        if self.key:
            self._require_existing()
            if (found := self._hash()) and found[0] != self.key:
                self.refuse("its globals changed while it was being compiled")
        self.typing_uses = len(self.uses)
        self.attach(result)
        reached = [dispatcher_of(callee) for callee, _ in self.callees()]
        heads = [self._head, *(member._head for member in self.members())]
        for outer in _active:
            if isinstance(outer, Provenance) and outer._inputs and (owner := outer.owner()):
                is_called = outer in heads or any(owner is other for other in reached)
                if is_called and owner._compiling_counter:
                    self._head = outer
                    return
        self._identify()

    def attach(self, result: Any) -> None:
        self._finish_typing()
        result.metadata[_KEY] = self

    def _finish_typing(self) -> None:
        self._inputs = None
        for callee in (use.provenance for use in self.uses if use.provenance):
            self.uses_extensions |= callee.uses_extensions
            self.extensions_read_data |= callee.extensions_read_data

    def members(self) -> list[Provenance]:
        """Return this provenance, and those of the other functions of its cycle."""
        inner = (use.provenance for use in self.uses if use.is_member and use.provenance)
        return [self, *(member for each in inner for member in each.members())]

    def _identify(self) -> None:
        members = self.members()
        parts = []
        for member in members:
            self.refuse(member.obstacle or member.check_uses())
            typed = (use.provenance for use in member.uses[: member.typing_uses])
            parts += [member.key, *(each.identity for each in typed if each)]
        for at, member in enumerate(members):
            member.refuse(self.obstacle)
            member._head = None
            if not self.obstacle:
                member.identity = hashlib.sha256(repr((parts, at)).encode()).hexdigest()

    def check_uses(self) -> str:
        """Return the reason that some callee cannot be accounted for, or ""."""
        for use in self.uses:
            name = getattr(use.callee(), "__name__", "")
            if use.provenance is None:
                return f"it calls `{name}`, which Numba compiled before ast_tools could watch"
            if use.provenance.obstacle or not (use.provenance.identity or use.is_member):
                return f"it calls `{name}`, which is not cached"
        if self._failed - {id(use.callee()) for use in self.uses}:
            return "a function that it may call failed to compile"
        return ""


@contextlib.contextmanager
def replaying(folder: Path) -> Iterator[None]:
    """Keep the requests that load an entry out of the record of any caller."""
    _active.append(folder)
    try:
        with internals.suppress_warnings():  # Numba gave these to the caller, which has kept them.
            yield
    finally:
        _active.pop()


def is_replaying() -> bool:
    return bool(_active) and isinstance(_active[-1], Path)


def callers_folder() -> Path | None:
    """Return the folder in which the caller that is being compiled or loaded is cached, if any."""
    if not _active:
        return None
    return _active[-1] if isinstance(_active[-1], Path) else _active[-1].folder


def is_called() -> bool:
    """Return whether a function that starts to compile now does so for a caller."""
    return bool(_active) or requests.is_typing()


def request(dispatcher: Any, sig: Any, compile: Callable[[], Any]) -> Any:
    """Call `compile`, and note its result as a use of the function that is being compiled."""
    caller = _active[-1] if _active and isinstance(_active[-1], Provenance) else None
    callee = caller._find_callee(dispatcher) if caller else None
    if caller is None or callee is None:
        return compile()
    signature = dispatchers.parse_signature(sig)
    if any(x.callee() is callee and x.signature.args == signature.args for x in caller.uses):
        return compile()
    use = Use(weakref.ref(callee), signature, CallerFlags.current())
    is_new = signature.args not in dispatcher.overloads
    caller.uses.append(use)
    try:
        entry = compile()
    except BaseException:
        caller.uses[:] = [other for other in caller.uses if other is not use]
        caller._failed.add(id(callee))
        raise
    use.provenance = provenance_of(dispatcher, dispatcher.overloads[signature.args])
    if use.provenance and use.provenance._head:
        use.is_member = is_new
        if not is_new:  # Another function of the cycle asked for it first.
            caller._head = use.provenance._head
            caller.uses[:] = [other for other in caller.uses if other is not use]
    return entry


def dispatcher_of(callee: Any) -> Any:
    return getattr(callee, "_dispatcher", callee)


def provenance_of(dispatcher: Any, result: Any) -> Provenance | None:
    if result.metadata is not None:
        return result.metadata.get(_KEY)
    if result.library not in _of_stored_code:  # It came from Numba's own disk cache.
        _of_stored_code[result.library] = _watch_numba(dispatcher, result)
    return _of_stored_code[result.library]


def _watch_numba(dispatcher: Any, result: Any) -> Provenance | None:
    """Work out the provenance of code that one of Numba's own dispatchers has just compiled."""
    if type(dispatcher) is not internals.CPUDispatcher or not _is_callee(dispatcher):
        return None
    # Numba's own cache may give code that the source no longer describes, so hash the code too.
    compiled = callees.hash_of_code(result) if dispatcher.stats.cache_path else None
    definition = definition_of(dispatcher), compiled or tuple(callees.flags_of(result) or ())
    found = Provenance(dispatcher, dispatchers.parse_signature(result.signature.args), definition)
    if callees.has_own_pipeline(dispatcher):
        found.refuse("it has a pipeline_class of its own")
    if result.objectmode or result.lifted:
        found.refuse("it uses object mode")
    if not compiled:
        found._require_existing()
    others = (dispatcher_of(callee) for callee, _ in found.callees() if callee is not dispatcher)
    if found._head or any(other._compiling_counter for other in others):
        found.refuse("it is part of a cycle of calls")
    found._finish_typing()
    found.typing_uses = len(found.uses)
    found._identify()
    return found


def _note_compilation(dispatcher: Any, result: Any) -> None:
    # The dispatcher of an overload has no wrapper, and is accounted for through its definition.
    if not dispatcher.targetoptions.get("no_cpython_wrapper") and result.metadata is not None:
        if found := _watch_numba(dispatcher, result):
            result.metadata[_KEY] = found


def _is_callee(value: Any) -> bool:
    if not isinstance(value, Recipe | internals.CPUDispatcher):
        return False
    is_function = isinstance(value.py_func, FunctionType)
    return is_function and not (origins.is_library(value.__module__) and origins.import_path(value))


callees.after_each_compilation(_note_compilation)
