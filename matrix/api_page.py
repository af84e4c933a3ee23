"""docs/reference/api.md: the public names, from their signatures and docstrings."""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import sglang_compat as sc

_SECTIONS = {
    "Target models": ("load_target", "Target", "Capture"),
    "Capture servers and samples": (
        *("launch_target", "target_engine", "CaptureServer", "Stored", "StoreError"),
        *("SampleDataset", "read_sample", "Sample", "tokenize_row"),
    ),
    "Drafts": ("check_draft",),
    "Servers and engines": (
        *("launch", "connect", "connect_async", "engine", "http_app", "Server", "AsyncServer"),
        *("GenerateReply", "ControlReply", "Worker"),
    ),
    "Options": (
        *("translate", "Translation", "Change", "adapt_sglang_server_args_kwargs"),
        *("add_arguments", "from_arguments", "merge_options", "apply_env"),
        *("server_args", "resolved", "options_of", "replace"),
    ),
    "Releases": ("get_release", "Release", "symbol"),
    "Errors": (
        *("CompatError", "Problem", "ConflictError", "UnsupportedError", "UnknownOptionError"),
        *("NotInstalledError", "ServerError", "RequestRefusedError", "ServerStoppedError"),
        *("ServerTimeoutError", "CompatWarning"),
    ),
}
_ONLY_THESE_MEMBERS = {
    "AsyncServer": (),  # they are those of `Server`
    "Release": ("fields",),  # the others serve the package itself
}
_WIDTH = 100
_SECTION = re.compile(r"^(?P<title>Args|Attributes|Raises):\n(?P<items>(    .*\n?)+)", re.M)


def text() -> str:
    placed = {name for names in _SECTIONS.values() for name in names}
    if odd := placed.symmetric_difference(sc.__all__):
        raise SystemExit(f"Make the sections in {__file__} match `__all__`: {sorted(odd)}")
    parts = [_contents()]
    for title, names in _SECTIONS.items():
        parts.append(f"## {title}")
        for name in names:
            parts += _entry(name, getattr(sc, name))
    return "\n\n".join(parts)


def _contents() -> str:
    return "\n".join(
        f"- {title}: " + ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
        for title, names in _SECTIONS.items()
    )


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if not inspect.isclass(value):
        yield _signature(name, value)
        yield _docstring(name, value)
        return
    bases = [base for base in value.__mro__[1:] if _is_public(base)]
    if bases:
        yield f"A subclass of [`{bases[0].__name__}`](#{bases[0].__name__.lower()})."
    yield (docstring := _docstring(name, value))
    if "Attributes:" not in docstring and (fields := _fields(value)):
        yield "\n".join(fields)
    members = dict(_own_members(value, bases))
    for shown in _ONLY_THESE_MEMBERS.get(name, members):
        yield from _member(f"{name}.{shown}", members[shown])


def _is_public(cls: type) -> bool:
    return cls.__name__ in sc.__all__ and getattr(sc, cls.__name__) is cls


def _own_members(cls: type, public_bases: list[type]) -> Iterator[tuple[str, Any]]:
    for name in dir(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        is_ours = owner.__module__.startswith(sc.__name__)
        is_shown_on_a_base = any(owner in base.__mro__ for base in public_bases)
        if name.startswith("_") or not is_ours or is_shown_on_a_base:
            continue
        member = getattr(cls, name)
        if inspect.isfunction(member) or hasattr(member, "fget") or hasattr(member, "func"):
            yield name, member


def _member(name: str, member: Any) -> Iterator[str]:
    yield f"#### `{name}`"
    if inspect.isfunction(member):
        yield _signature(name.rpartition(".")[2], member)
    yield _docstring(name, member)


def _signature(name: str, function: Any) -> str:
    """Parameters have no types here, since many of those are private names."""
    parameters = inspect.signature(function).parameters.values()
    shown = [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]
    line = f"{name}{inspect.Signature(shown)}"
    return "```py\n" + textwrap.fill(line, _WIDTH, subsequent_indent="    ") + "\n```"


def _docstring(name: str, value: Any) -> str:
    # A named tuple without a docstring gets its signature as one.
    if not value.__doc__ or value.__doc__.startswith(f"{name}("):
        raise SystemExit(f"`{name}` is public, and has no docstring. Write one.")
    return _SECTION.sub(_as_list, inspect.cleandoc(value.__doc__))


def _as_list(section: re.Match[str]) -> str:
    items = re.sub(r"^    ([\w*, ]+):", r"- `\1`:", section["items"], flags=re.M)
    return f"{section['title']}:\n\n" + re.sub(r"^ +", "  ", items, flags=re.M)


def _fields(cls: type) -> list[str]:
    """The annotated attributes of the class itself, each with the comment on its line."""
    source = inspect.getsource(cls)
    lines = source.splitlines()
    (definition,) = ast.parse(source).body
    assert isinstance(definition, ast.ClassDef)
    rows = []
    for node in definition.body:
        if isinstance(node, ast.AnnAssign) and not ast.unparse(node.target).startswith("_"):
            comment = re.search(r"  # (.*)", lines[(node.end_lineno or node.lineno) - 1])
            row = f"- `{ast.unparse(node.target)}: {ast.unparse(node.annotation)}`"
            rows.append(f"{row}: {comment[1]}" if comment else row)
    return rows
