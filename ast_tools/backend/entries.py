"""An entry holds one signature of one function, with the requests that must be replayed to load it.

The machine code is in separate files, one for each image, which many entries may share. Functions
that call each other have one entry, under the key of the first.
"""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

from ast_tools.backend import cache
from ast_tools.backend.fingerprint import Unstable
from ast_tools.backend.provenance import Provenance, Use, dispatcher_of, provenance_of, replaying
from ast_tools.backend.references import Mismatch, References
from ast_tools.numba_api import dispatchers, images, serializing
from ast_tools.numba_api.deferred import DeferredResult
from ast_tools.numba_api.fallbacks import Fallback, called_by
from ast_tools.numba_api.images import Image
from ast_tools.numba_api.serializing import StoredResult, claim_class_token

# The images in each folder that this process has read or written, and whether with machine code.
_on_disk: dict[tuple[Path, str], bool] = {}
_classes: dict[str, dict[tuple[str, str], weakref.ref[type]]] = {}  # by image, and then by name


@dataclass(frozen=True)
class Loaded:
    """One function of an entry. `metadata` is what its dispatcher asked to have kept."""

    provenance: Provenance
    result: DeferredResult
    metadata: Any


def save(folder: Path, provenance: Provenance) -> None:
    """Write the entry of a function that is sealed, or else note the reason in `unsaved`."""
    try:
        for member in provenance.members():
            if reason := member.obstacle or member.check_uses():
                raise Unstable(reason)
        _save(folder, provenance)
    except Unstable as error:
        provenance.unsaved = str(error)
    except OSError as error:
        provenance.unsaved = f"the cache folder cannot be written: {error.strerror}"
    except Exception as error:  # Pickling can raise anything.
        provenance.unsaved = f"part of it cannot be pickled: {error}"
    else:
        provenance.unsaved = ""


def _save(folder: Path, provenance: Provenance) -> None:
    references = References()
    steps = list(_dump_uses(provenance, references))
    functions = []
    for member in provenance.members():
        dispatcher, arguments = member.owner(), member.signature.args
        if dispatcher is None or arguments not in dispatcher.overloads:
            return
        stored = StoredResult.of(dispatcher.overloads[arguments])
        kept = member.identity, member.warnings, dispatcher._metadata(arguments)
        functions.append((stored, *kept))
    found, fallbacks = _gather([image for stored, *_ in functions for _, image in stored.images])
    _watch(fallbacks, provenance)
    compiled = [(x, x.code[0].image(), x.code[1]) for x in fallbacks if x.code]
    exports = {symbol for image in found for symbol in image.exports}
    if any(image.recursive_calls - exports for image in found):
        raise Unstable("it is in a cycle of calls with a function of Numba's own")
    classes = [x for x in references.objects if isinstance(x, type)]
    tokens = [(token, cls) for cls in classes for token in serializing.class_tokens(cls)]
    links = [(image, image.requires, image.slots) for image in found]
    body = references.dumps((functions, links, compiled, tokens))
    _claim_classes([image.id for image in found], references)
    for image in found:
        _write_image(folder, image)
    data = pickle.dumps((steps, [image.id for image in found], body))
    cache.write(provenance.key, data, folder, _describe(provenance))


def _gather(roots: list[Image]) -> tuple[list[Image], list[Fallback]]:
    """Return all the code that some images can reach, and their fallbacks, compiled or not."""
    while True:
        found = images.closure(roots)
        fallbacks = called_by(found)
        roots = [*found, *(image for x in fallbacks if x.code for image in x.code[0].closure())]
        if len(set(roots)) == len(found):
            return found, fallbacks


def _watch(fallbacks: list[Fallback], provenance: Provenance) -> None:
    """Have the entry written again if one of its fallbacks is ever compiled."""
    if not provenance.uses_extensions:  # An extension may by then differ from what the key says.
        for fallback in fallbacks:
            fallback.watchers.add(provenance)


def _dump_uses(provenance: Provenance, references: References) -> Iterator[Any]:
    """Yield each use, with the uses of each member of the cycle nested in its own."""
    references.add_own(provenance)
    for at, use in enumerate(provenance.uses):
        assert use.provenance is not None
        request = references.dumps((use.callee(), use.signature, use.flags))
        is_typing = at < provenance.typing_uses
        if use.is_member:
            yield request, is_typing, use.provenance.key, [*_dump_uses(use.provenance, references)]
        else:
            references.add_callee(use.provenance)
            yield request, is_typing, use.provenance.identity, None


def _describe(provenance: Provenance) -> str:
    function = provenance.owner().py_func  # type: ignore[union-attr]
    arguments = ", ".join(map(str, provenance.signature.args))
    return f"{function.__code__.co_filename}\t{function.__qualname__}({arguments})"


def _write_image(folder: Path, image: Image) -> None:
    has_code = image.object_code is not None
    if _on_disk.get((folder, image.id)) != has_code or not cache.touch_image(image.id, folder):
        fields: dict[str, Any] = {**vars(image), "requires": [], "slots": {}, "_interface": None}
        fields["is_loaded"] = False
        cache.write_image(image.id, pickle.dumps(fields), folder)
        _on_disk[folder, image.id] = has_code


def load(folder: Path, provenance: Provenance) -> list[Loaded] | None:
    """Return the functions of an entry, or None if it is missing, damaged or out of date.

    This compiles or loads the callees, in the order in which compiling the function would.
    """
    if (data := cache.read(provenance.key, folder)) is None:
        return None
    try:
        steps, ids, body = pickle.loads(data)
        references = References()
        with replaying(folder):
            _replay(provenance, steps, references)
        return _load_code(folder, provenance, ids, body, references)
    except Warning:  # A filter has turned a callee's warning into an error.
        raise
    except Exception:  # A callee may now fail to compile, and unpickling can raise anything.
        provenance.uses.clear()
        provenance.typing_uses = 0
        return None


def _replay(provenance: Provenance, steps: list[Any], references: References) -> None:
    references.add_own(provenance)
    for request, is_typing, expected, inner in steps:
        callee, signature, flags = references.loads(request)
        dispatcher = dispatcher_of(callee)
        signature = dispatchers.with_own_defaults(dispatcher, signature)
        if inner is not None:
            if signature.args in dispatcher.overloads or dispatcher._compiling_counter:
                raise Mismatch
            with flags.calling():
                found = dispatcher._new_provenance(signature)
            if found.key != expected:
                raise Mismatch
            _replay(found, inner, references)
        else:
            if flags is not None and signature.args not in dispatcher.overloads:
                with flags.calling():  # Numba's own cache tells a signature from a plain tuple.
                    dispatcher.compile(
                        signature.args if signature.return_type is None else signature
                    )
            found = provenance_of(dispatcher, dispatcher.overloads[signature.args])
            if found is None or found.identity != expected:
                raise Mismatch
            references.add_callee(found)
        provenance.uses.append(Use(weakref.ref(callee), signature, flags, found, inner is not None))
        provenance.typing_uses += is_typing


def _load_code(
    folder: Path, provenance: Provenance, ids: list[str], body: bytes, references: References
) -> list[Loaded]:
    references.images = {name: _read_image(folder, name) for name in ids}
    functions, links, compiled, tokens = references.loads(body)
    for image, requires, slots in links:
        live = {name: images.slots_in_use.setdefault(name, x) for name, x in slots.items()}
        # Two closures may share an entry, but not its code, if each points to its own array.
        if any(live[name].address != slot.address for name, slot in slots.items()):
            raise Mismatch
        image.requires += [other for other in requires if other not in image.requires]
        image.slots = live
    if not _claim_classes(ids, references) or not all(starmap(claim_class_token, tokens)):
        raise Mismatch
    if not serializing.can_link(x for x in references.images.values() if not x.is_loaded):
        raise Mismatch
    for fallback, image, symbol in compiled:
        fallback.code = fallback.code or (serializing.library_of(image, symbol), symbol)
    _watch(_gather(list(references.images.values()))[1], provenance)
    loaded = []
    for member, (stored, *kept) in zip(provenance.members(), functions, strict=True):
        member.identity, member.warnings[:], metadata = kept
        loaded.append(Loaded(member, stored.restore(member.signature.args), metadata))
    return loaded


def _claim_classes(ids: list[str], references: References) -> bool:
    """Return whether these images have only ever been used with the classes that are now current.

    Code looks a class up once, so it would keep the old one after its module is reloaded.
    """
    classes = {(x.__module__, x.__qualname__): x for x in references.objects if isinstance(x, type)}
    for known in (_classes.setdefault(image, {}) for image in ids if classes):
        if any(known.setdefault(x, weakref.ref(cls))() is not cls for x, cls in classes.items()):
            return False
    return True


def _read_image(folder: Path, name: str) -> Image:
    if (image := images.by_id.get(name)) is None:
        if (data := cache.read_image(name, folder)) is None:
            raise Mismatch
        image = Image(**pickle.loads(data))
        _on_disk[folder, name] = image.object_code is not None
    return image
