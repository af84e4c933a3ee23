"""What a dotted path means on one catalogued release."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import cast

from .. import catalogue
from . import shards
from .records import DIFFUSION, OPEN, Binding, Kind, Place, Symbol, is_detailed
from .signatures import Signature

_CALLABLE = ("function", "method", "classmethod", "staticmethod")
_COMPILED = re.compile(r"sglang\.srt\.(\w+\._core|rust_extensions\._\w+|.*tree_core\.mem_cache)")


def has_module(module: str, version: str) -> bool:
    return shards.binding(Place(module), version) is not None


@lru_cache(maxsize=4096)
def find(path: str, version: str) -> Symbol | None:
    """A module, a name in one, or a member of a class. None if the release does not have it.

    Where a package binds the name of one of its modules, the last part of `path` is that binding,
    as in `from package import name`.
    """
    first, *rest = path.split(".")
    return _walk(Symbol(Place(first), "module"), rest, version) if first == "sglang" else None


@lru_cache(maxsize=4096)
def find_in(module: str, name: str, version: str) -> Symbol | None:
    """What `from module import name` gives, or `import module` if `name` is empty."""
    if not has_module(module, version):
        return _unread(module, version)
    owner = Symbol(Place(module), "module")
    return _attribute(owner, name, version) if name else owner


@lru_cache(maxsize=1024)
def releases_with(path: str) -> list[str]:
    """The releases that are known to have this very path."""
    return [version for version in catalogue.versions() if is_known(find(path, version))]


def is_known(symbol: Symbol | None) -> bool:
    return symbol is not None and symbol.kind != "unknown"


def definitions_named(name: str, version: str) -> list[Place]:
    """The definitions in `sglang.srt` with this name. They may have nothing else in common."""
    places = (Place(module, name) for module in shards.modules_mentioning(name, "sglang.srt"))
    return [place for place in places if is_defined_at(place, version)]


def is_defined_at(place: Place, version: str) -> bool:
    binding = shards.binding(place, version)
    return binding is not None and binding.kind not in ("from", "import", "external")


def ancestors(place: Place, version: str) -> list[Place]:
    """A class and those of its ancestors that are SGLang's, in the order of look-up."""
    definition = shards.binding(place, version)
    assert definition is not None
    return [place, *(Place.parse(text) for text in definition.detail.split() if text != OPEN)]


def _walk(owner: Symbol, names: Sequence[str], version: str) -> Symbol | None:
    if not names:
        return owner
    child = f"{owner.place.module}.{names[0]}"
    if owner.kind == "module" and names[1:] and has_module(child, version):
        found = _walk(Symbol(Place(child), "module"), names[1:], version)
        if found or not shards.binding(Place(owner.place.module, names[0]), version):
            return found
    found = _attribute(owner, names[0], version)
    return found and _walk(found, names[1:], version)


def _attribute(owner: Symbol, name: str, version: str) -> Symbol | None:
    if owner.kind == "module":
        found = _module_attribute(owner.place.module, name, version)
    elif owner.kind == "class":
        found = _member(owner.place, name, version)
    else:
        found = _unknown(owner.place, name)
    return found._replace(conditional=True) if found and owner.conditional else found


def _unknown(owner: Place, name: str) -> Symbol:
    return Symbol(Place(owner.module, f"{owner.name}.{name}".lstrip(".")), "unknown")


def _module_attribute(module: str, name: str, version: str) -> Symbol | None:
    place = Place(module, name)
    if binding := shards.binding(place, version):
        place = binding.origin(name) or place
        symbol = _symbol(place, shards.binding(place, version) or Binding("unknown"), version)
        return symbol._replace(conditional=symbol.conditional or binding.conditional)
    if has_module(f"{module}.{name}", version):
        return Symbol(Place(f"{module}.{name}"), "module")
    is_open = shards.binding(Place(module), version) == Binding("module", OPEN)
    if is_open or name.startswith("__"):
        return Symbol(place, "unknown")
    return _unread(place.path, version)


def _unread(module: str, version: str) -> Symbol | None:
    """Compiled modules and the diffusion package may be there without the table knowing."""
    if module.startswith(f"{DIFFUSION}.") and has_module(DIFFUSION, version):
        return Symbol(Place(module), "unknown")
    if _COMPILED.fullmatch(module) and has_module(module.rpartition(".")[0], version):
        return Symbol(Place(module), "unknown")
    return None


def _member(owner: Place, name: str, version: str) -> Symbol | None:
    definition = shards.binding(owner, version)
    assert definition is not None
    is_open = False
    for ancestor in (owner.text, *definition.detail.split()):
        if ancestor == OPEN:
            is_open = True
            continue
        module, class_name = Place.parse(ancestor)
        place = Place(module, f"{class_name}.{name}")
        if (binding := shards.binding(place, version)) and binding.kind != "attribute":
            symbol = _symbol(place, binding, version)
            # An ancestor that cannot be read comes first, and may override it.
            return symbol._replace(signature=None) if is_open else symbol
    is_left_out = name.startswith("__" if is_detailed(owner.module) else "_")
    return _unknown(owner, name) if is_open or is_left_out else None


def _symbol(place: Place, binding: Binding, version: str) -> Symbol:
    signature = None
    if binding.kind == "class":
        constructor = _member(place, "__init__", version)
        if constructor and constructor.signature:
            signature = constructor.signature.bound()
    elif binding.kind in _CALLABLE and binding.detail:
        signature = Signature.parse(binding.detail)
        if binding.kind == "classmethod":
            signature = signature.bound()
    return Symbol(place, cast(Kind, binding.kind), signature, binding.conditional)
