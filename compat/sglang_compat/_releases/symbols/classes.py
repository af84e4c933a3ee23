"""What the objects of a class have, and what the class asks of a subclass."""

from __future__ import annotations

from functools import lru_cache

from .. import catalogue
from . import lookup, shards
from .lineage import are_rivals, meanings, whereabouts
from .records import Place, Symbol


def home_of(path: str, version: str) -> Place | None:
    """Where the object that other releases have at `path` is on this one."""
    found = meanings(path)
    return None if are_rivals(found) else whereabouts(found).get(version)


@lru_cache(maxsize=4096)
def follow(path: str, version: str) -> Symbol | None:
    """What is at `path`, or else what has moved from there."""
    if found := lookup.find(path, version):
        return found
    home = home_of(path, version)
    return home and lookup.find(home.path, version)


def member_of(class_path: str, name: str, version: str) -> Symbol | None:
    """What `name` is on an object of the class, wherever the release has the class."""
    owner = follow(class_path, version)
    if owner is None or owner.kind != "class":
        return None
    declared = lookup.find(f"{owner.place.path}.{name}", version)
    if not lookup.is_known(declared):
        for module, ancestor in lookup.ancestors(owner.place, version):
            if shards.binding(place := Place(module, f"{ancestor}.{name}"), version):
                return Symbol(place, "attribute")
    return declared


@lru_cache(maxsize=4096)
def releases_with_member(class_path: str, name: str) -> list[str]:
    return [v for v in catalogue.versions() if lookup.is_known(member_of(class_path, name, v))]


def is_used(class_path: str, name: str, version: str) -> bool:
    """Whether the class has this member, and SGLang's own code may use it."""
    found = member_of(class_path, name, version)
    binding = found and shards.binding(found.place, version)
    return binding is not None and not binding.unused


def abstract_methods(class_path: str, version: str) -> set[str]:
    """Those without which Python makes no object of a subclass."""
    owner = follow(class_path, version)
    is_abstract: dict[str, bool] = {}
    is_a_class = owner is not None and owner.kind == "class"
    for module, ancestor in lookup.ancestors(owner.place, version) if owner and is_a_class else ():
        for key in shards.names_ever_in(module):
            class_name, _, name = key.partition(".")
            binding = (
                class_name == ancestor and name and shards.binding(Place(module, key), version)
            )
            if binding and binding.kind != "attribute":
                is_abstract.setdefault(name, binding.abstract)
    return {name for name, abstract in is_abstract.items() if abstract}
