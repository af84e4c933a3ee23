"""Attributes of SGLang's modules and objects, of a `ServerArgs`, and of a trainer's `args`."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from ...._releases import long_names
from ...._releases.symbols import usual_names
from ...branches import any_of
from ...facts import Access, Evidence, Holder, MemberUse, OptionUse, Reflection, Source
from ...probes import has_member, has_option, has_symbol
from ..fragments import Fragment
from .context import (
    NOT_SGLANGS,
    OPTION_NAMES,
    Condition,
    Context,
    Imported,
    InstalledVersion,
    Instance,
    Parameters,
    ServerArgs,
    Value,
)
from .source import last_name

_VERSIONS = ("sglang.__version__", "sglang.version.__version__")
_USUAL_NAME = re.compile(r"_?(sglang_)?server_args")
_NAMESPACE = re.compile(r"(^|_)(args|namespace|opts)$")
_SETTINGS = re.compile(r"args|config|cfg|opt|setting")


def is_server_args_class(value: Value) -> bool:
    return is_sglangs_class(value, "ServerArgs")


def is_sglangs_class(value: Value, *names: str) -> bool:
    path = value.path if isinstance(value, Imported) and value.is_sglangs else ""
    return path.rpartition(".")[2] in names and "multimodal_gen" not in path


def imported(value: Imported) -> Value:
    return InstalledVersion("text") if value.path in _VERSIONS else value


def instance_of(value: Value, holder: Holder = "any") -> Value:
    if not isinstance(value, Imported) or not value.is_sglangs:
        return None
    if is_server_args_class(value):
        return None if "__init__" in value.own else ServerArgs(holder)
    return Instance(value)


def parameters_of(function: Imported) -> Parameters:
    return OPTION_NAMES if ".ServerArgs" in function.path else Parameters(function)


def by_usual_name(context: Context, name: str, holder: Holder) -> Value:
    if context.sglang_imports and _USUAL_NAME.fullmatch(name):
        return ServerArgs(holder)
    usual = usual_names.usual_name(name)
    if usual is None:
        return None
    is_common = usual_names.is_common(usual)
    if not context.sglang_imports and (is_common or "from vllm" in context.source.snippet.text):
        return None  # vLLM has the same names
    return _guessed(usual_names.CLASSES[usual], "possible" if is_common else "likely")


def _guessed(paths: Sequence[str], evidence: Evidence) -> Instance:
    return Instance(Imported(tuple(Source(path, ()) for path in paths), evidence=evidence))


def _note(
    context: Context, owner_node: ast.expr, owner: Value, name: str, access: Access, position: int
) -> Imported | None:
    """Returns the class or module of SGLang that should have the member, if there is one."""
    is_unknown = owner is None and context.sglang_imports and not isinstance(owner_node, ast.Call)
    paths = usual_names.lost_names().get(name) if is_unknown else None
    if paths and not _SETTINGS.search(last_name(owner_node)):
        owner = _guessed(paths, "possible")
    of = owner.of if isinstance(owner, Instance) else owner
    if not isinstance(of, Imported) or not of.is_sglangs or of.own & {name, "__getattr__"}:
        return None
    is_super = last_name(owner_node) == "super"
    is_defined = of.evidence == "possible" and name in context.defined and not is_super
    if (access == "get" or name not in context.probed) and not is_defined:
        on_instance = of is not owner and not is_super
        sources, branch = of.sources, context.branch
        context.note(MemberUse(sources, name, access, on_instance, of.evidence, position, branch))
    return of


def member(
    context: Context, owner_node: ast.expr, owner: Value, name: str, access: Access, position: int
) -> Value:
    """Notes the use of `owner.name`, and returns what is known about it."""
    branch, code = context.branch, context.source.snippet.text
    if isinstance(owner, Imported) and (owner.on_instance or name in owner.own):
        return None
    if isinstance(owner, ServerArgs) or is_server_args_class(owner):
        if name in ("__dataclass_fields__", "__dict__", "__annotations__", "__struct_fields__"):
            context.note(Reflection(name, position, branch))
            return OPTION_NAMES
        holder = owner.holder if isinstance(owner, ServerArgs) else "new"
        context.note(OptionUse(name, access, holder, position, branch))
        return owner.member(name) if isinstance(owner, Imported) else None
    if isinstance(owner, Imported) and owner.is_sglangs and name == "__code__":
        return parameters_of(owner)
    of = _note(context, owner_node, owner, name, access, position)
    if isinstance(owner, Imported):
        return context.exported(owner.module, name) or imported(owner.member(name))
    if of and access == "call":
        return of.member(name)._replace(on_instance=True)
    if isinstance(owner, Parameters):
        return owner
    if owner == InstalledVersion("release") and name in ("fields", "version"):
        return OPTION_NAMES if name == "fields" else InstalledVersion("parsed")
    if isinstance(owner, InstalledVersion):
        return InstalledVersion("other")
    is_long_name = name in long_names() and last_name(owner_node) == "args"
    if isinstance(owner, Fragment):
        context.pass_on(owner)
    elif is_prefixed(owner_node, name) and name not in context.defined:
        option = name.removeprefix("sglang_")
        context.note(OptionUse(option, access, "namespace", position, branch))
    elif is_long_name and access == "read" and "ServerArgs.add_cli_args" in code:
        context.note(OptionUse(name, access, "parsed", position, branch))
    is_running = isinstance(owner, Instance) and owner.of.evidence != "possible"
    return by_usual_name(context, name, "running" if is_running else "any")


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
        method = f"sglang.srt.server_args.ServerArgs.{name}"
        return Condition(any_of(has_option(use.name), has_symbol(method)))
    if isinstance(owner, Imported) and owner.is_sglangs:
        return Condition(owner.member(name).exists)
    if is_read:
        _note(context, owner_node, owner, name, "get", position)
    elif isinstance(owner, Instance) and owner.of.evidence != "possible":
        tests = (has_member(path, name) for path, _ in owner.of.sources)
        return Condition(name in owner.of.own or any_of(*tests))
    return None
