"""Attributes of SGLang's modules and objects, of a `ServerArgs`, and of a trainer's `args`."""

from __future__ import annotations

import ast
import re
from typing import Literal

from ...._releases import long_names
from ...branches import UNDECIDED_VERSION, HasOption, HasSymbol, any_of
from ...facts import Holder, MemberUse, OptionUse, Reflection, Source
from ..fragments import Fragment
from .context import (
    NOT_SGLANGS,
    OPTION_NAMES,
    Condition,
    Context,
    Imported,
    InstalledVersion,
    Instance,
    ServerArgs,
    Value,
)
from .source import last_name

Access = Literal["read", "write", "call"]
_VERSIONS = ("sglang.__version__", "sglang.version.__version__")
_MODEL_RUNNER = "sglang.srt.model_executor.model_runner.ModelRunner"
_USUAL_NAME = re.compile(r"_?(sglang_)?server_args")
_NAMESPACE = re.compile(r"(^|_)(args|namespace|opts)$")


def is_server_args_class(value: Value) -> bool:
    return is_sglangs_class(value, "ServerArgs")


def is_sglangs_class(value: Value, *names: str) -> bool:
    if not isinstance(value, Imported) or not value.is_sglangs or "multimodal_gen" in value.path:
        return False
    return value.path.rpartition(".")[2] in names


def imported(value: Imported) -> Value:
    return InstalledVersion("text") if value.path in _VERSIONS else value


def instance_of(value: Value, holder: Holder = "any") -> Value:
    if is_server_args_class(value):
        return ServerArgs(holder)
    return Instance(value) if isinstance(value, Imported) and value.is_sglangs else None


def by_usual_name(context: Context, name: str, holder: Holder) -> Value:
    if context.sglang_imports and name == "model_runner":
        return Instance(Imported((Source(_MODEL_RUNNER, ()),)))
    is_usual = context.sglang_imports and _USUAL_NAME.fullmatch(name)
    return ServerArgs(holder) if is_usual else None


def member(
    context: Context, owner_node: ast.expr, owner: Value, name: str, access: Access, position: int
) -> Value:
    """Notes the use of `owner.name`, and returns what is known about it."""
    branch = context.branch
    is_options = isinstance(owner, ServerArgs) or is_server_args_class(owner)
    if is_options and name in ("__dataclass_fields__", "__dict__", "__annotations__"):
        context.note(Reflection(name, position, branch))
        return OPTION_NAMES
    if is_options and name == "__struct_fields__":
        return OPTION_NAMES
    if is_options:
        holder = owner.holder if isinstance(owner, ServerArgs) else "new"
        context.note(OptionUse(name, access, holder, position, branch))
        return owner.member(name) if isinstance(owner, Imported) else None
    if isinstance(owner, Imported):
        if owner.is_subclass and name in context.defined:
            return None
        if owner.is_sglangs and not owner.on_instance:
            context.note(MemberUse(owner.sources, name, access, False, position, branch))
        return None if owner.on_instance else imported(owner.member(name))
    if isinstance(owner, Instance) and name != "server_args":
        if name in context.defined:  # a subclass in this file may supply it
            return None
        context.note(MemberUse(owner.of.sources, name, access, True, position, branch))
        return owner.of.member(name)._replace(on_instance=True) if access == "call" else None
    if isinstance(owner, InstalledVersion):
        if owner.form == "release" and name == "fields":
            return OPTION_NAMES
        return InstalledVersion(
            "parsed" if (owner.form, name) == ("release", "version") else "other"
        )
    if isinstance(owner, Fragment):
        context.pass_on(owner)
    elif is_prefixed(owner_node, name) and name not in context.defined:
        option = name.removeprefix("sglang_")
        context.note(OptionUse(option, access, "namespace", position, branch))
    elif name in long_names() and access == "read" and _is_parsed(context, owner_node):
        context.note(OptionUse(name, access, "parsed", position, branch))
    return by_usual_name(context, name, "running" if isinstance(owner, Instance) else "any")


def _is_parsed(context: Context, owner_node: ast.expr) -> bool:
    code = context.source.snippet.text
    return last_name(owner_node) == "args" and "ServerArgs.add_cli_args" in code


def is_prefixed(owner_node: ast.expr, name: str) -> bool:
    return name.startswith("sglang_") and bool(_NAMESPACE.search(last_name(owner_node)))


def probe(
    context: Context, owner_node: ast.expr, owner: Value, name: str, position: int, is_read: bool
) -> Value:
    """`hasattr`, or `getattr` with a default. Returns what `hasattr` would."""
    use = None
    if isinstance(owner, ServerArgs) or is_server_args_class(owner):
        use = OptionUse(name, "get", "any", position, context.branch)
    elif is_prefixed(owner_node, name) and owner is not NOT_SGLANGS:
        use = OptionUse(name.removeprefix("sglang_"), "get", "namespace", position, context.branch)
    if use:
        if is_read:
            context.note(use)
        return Condition(
            any_of(HasOption(use.name), HasSymbol(f"sglang.srt.server_args.ServerArgs.{name}"))
        )
    if isinstance(owner, Imported) and owner.is_sglangs:
        return Condition(owner.member(name).exists)
    return Condition(UNDECIDED_VERSION) if isinstance(owner, Instance) else None
