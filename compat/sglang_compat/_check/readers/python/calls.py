"""What a call does with SGLang's objects, and with the commands and dicts that it is given."""

from __future__ import annotations

import ast
import re

from ...branches import UNDECIDED_VERSION
from ...facts import Arguments, Call, Keywords, Receiver, Reflection, TranslatesVariables
from ...probes import can_import
from ..fragments import Fragment, Unseen, Use
from . import commands, conditions, mappings, members, requests
from .context import (
    NOT_SGLANGS,
    OPTION_NAMES,
    Condition,
    Context,
    Imported,
    InstalledVersion,
    Instance,
    Marker,
    Parameters,
    ServerArgs,
    Value,
)
from .source import last_name, text_of

TEST_HELPER_ADDS = "the test helper adds options"
_ENGINES = ("Engine", "RayEngine", "HttpServerEngineAdapter")
_CONSTRUCTORS = (*_ENGINES, "ServerArgs", "Runtime")
_APPLY_VARIABLES = ("apply_env", "engine", "server_args", "launch", "launch_target", "load_target")
_RUNS_A_COMMAND = re.compile(
    r"(subprocess\.|os\.|asyncio\.|sglang\.[\w.]+\.)?(run|Popen|call|check_call|check_output|system"
    r"|popen|getoutput|execvpe?|create_subprocess_(shell|exec)|execute_shell_command|launch_server_cmd)"
)
# These return their argument in another form.
_SAME = re.compile(r"list|tuple|shlex.(split|join)|textwrap.dedent|copy.(deep)?copy|ray.remote")
_SAME_WORDS_METHODS = ("split", "strip", "lstrip", "rstrip", "copy")
_LIST_PARAMETERS = ("signature", "getfullargspec", "fields")
_LOGS = ("print", "debug", "info", "warning", "error", "exception", "len")
_SERVES_A_ROUTE = re.compile(
    r"add_(api_)?(route|get|post|put|delete)|route|api_route|(starts|ends)with"
)
_SERVER_FLAGS = ("other_args", "other_server_args")  # keywords of SGLang's test helpers
_PATCHES = ("monkeypatch.setattr", "patch.object")
_STAND_INS = ("SimpleNamespace", "Namespace", "Mock", "MagicMock", "json", "parse_args")
_NOTHING = Marker("the result of a method that was understood")
_VERSION_PARSERS = ("parse", "Version", "parse_version", "LooseVersion")


def call(context: Context, node: ast.Call, hint: str) -> Value:
    if isinstance(node.func, ast.Attribute):
        owner = context.evaluate(node.func.value)
        if result := _method(context, node, node.func, owner):
            return None if result is _NOTHING else result
        position = context.source.name_position(node.func)
        callee = members.member(context, node.func.value, owner, node.func.attr, "call", position)
    else:
        callee = context.evaluate(node.func)
    if isinstance(callee, Parameters):  # its keys()
        return callee
    if isinstance(callee, Imported) and callee.is_sglangs:
        if "__init__" in callee.own:
            _arguments(context, node)
            return members.instance_of(callee, "new")
        if callee.evidence == "certain" or not callee.on_instance:
            return _sglang(context, node, callee)
        _note_call(context, node, callee)
        callee = None
    if last_name(node.func) == "super" and context.base_class:
        return members.instance_of(context.base_class)
    path = callee.path if isinstance(callee, Imported) else ""
    if isinstance(node.func, ast.Name) and not context.scope.has(node.func.id):
        path = node.func.id  # a built-in, or a name from a star import
    return _other(context, node, callee, path, hint)


def _method(context: Context, node: ast.Call, function: ast.Attribute, owner: Value) -> Value:
    """None for a method that is called like any function."""
    method, arguments, owner_name = function.attr, node.args, last_name(function.value)
    if isinstance(owner, InstalledVersion):
        return conditions.version_method(owner, node)
    if method == "join" and len(arguments) == 1 and commands.is_string(function.value):
        joined = context.evaluate(arguments[0])
        if isinstance(joined, Fragment) and not (text_of(function.value) or "").strip(" \\\n"):
            return joined
        context.pass_on(joined)
        return _NOTHING
    base = context.base_class
    if method == "__init__" and owner_name == "super" and base and method not in base.own:
        _sglang(context, node, base)
        return _NOTHING
    if method in ("options", "remote") and (actor := _constructor(owner)):  # Ray's
        return actor if method == "options" else _sglang(context, node, actor)
    mapping = owner if isinstance(owner, Fragment) and owner.is_dict else None
    if mapping and method == "pop" and arguments:
        mappings.remove(context, owner, arguments[0])
        _arguments(context, node, start=1)
        return _NOTHING
    is_environment = mappings.is_environment(owner_name) or method in ("setenv", "putenv")
    if (mapping or is_environment) and _changes_mapping(context, node, mapping, owner_name):
        return _NOTHING
    if not isinstance(owner, Fragment):
        return None
    if method in _SAME_WORDS_METHODS and not arguments:
        return _containing(context, owner)
    if method == "format":
        _arguments(context, node)
        return owner
    if method not in ("append", "extend", "insert") or not arguments or owner.is_dict:
        return None
    if method == "extend":
        added = commands.appended(context, arguments[0], context.evaluate(arguments[0]))
    else:
        added = commands.sequence(context, arguments[-1:], is_list=False)
    owner.add_step(added, context.branch)
    if method == "insert":
        owner.add(Unseen("a word is inserted into it"))
    return _NOTHING


def _constructor(value: Value) -> Imported | None:
    is_one = members.is_sglangs_class(value, *_CONSTRUCTORS)
    return value if is_one and isinstance(value, Imported) and "__init__" not in value.own else None


def _changes_mapping(context: Context, node: ast.Call, owner: Fragment | None, name: str) -> bool:
    match last_name(node.func), node.args:
        case "update", _:
            mappings.from_arguments(context, owner, node, name)
            return True
        case "setdefault" | "setenv" | "putenv" as how, [ast.Constant(str()) as key, value]:
            item = mappings.keyed_item(context, key, value, name if how == "setdefault" else "env")
            if owner:
                owner.add_step(item, context.branch)
                owner.add(Unseen("setdefault depends on the other keys"))
            return True
    return False


def _containing(context: Context, fragment: Fragment) -> Fragment:
    copy = context.collector.fragment(fragment.name, is_dict=fragment.is_dict)
    copy.add(fragment, context.branch)
    return copy


def _arguments(
    context: Context, node: ast.Call, start: int = 0, receiver: Receiver = "guess"
) -> list[Value]:
    """Evaluates the arguments of a function that is not followed."""
    values = [context.evaluate(argument) for argument in node.args[start:]]
    values += [context.evaluate(keyword.value, keyword.arg or "") for keyword in node.keywords]
    for keyword in node.keywords:
        mappings.note_parser_name(context, keyword.arg or "", keyword.value, receiver)
    context.pass_on(*values)
    return values


def _sglang(context: Context, node: ast.Call, callee: Imported) -> Value:
    owner_path, _, name = callee.path.rpartition(".")
    if _constructor(callee):
        _construct(context, node, callee)
        return members.instance_of(callee, "new")
    _note_call(context, node, callee)
    if _RUNS_A_COMMAND.fullmatch(callee.path):
        _run_command(context, node)
    elif name == "prepare_server_args" or owner_path.startswith("sglang.test"):
        _pass_server_flags(context, node, takes_only_flags=name == "prepare_server_args")
    else:
        requests.note_call(context, node, callee, _arguments(context, node, receiver="tool"))
    if name in ("get_global_server_args", "get_server_args"):
        return ServerArgs("running")
    if name == "prepare_server_args" or callee.path.endswith("ServerArgs.from_cli_args"):
        return ServerArgs("new")
    if callee.on_instance:
        return None
    if name.startswith("from_") or name == "init_new":
        classes = (each._replace(path=each.path.rpartition(".")[0]) for each in callee.sources)
        return Instance(callee._replace(sources=tuple(classes)))
    return Instance(callee)


def _note_call(context: Context, node: ast.Call, callee: Imported) -> None:
    keywords = tuple(keyword.arg for keyword in node.keywords if keyword.arg)
    positional = [argument for argument in node.args if not isinstance(argument, ast.Starred)]
    is_complete = len(positional) + len(keywords) == len(node.args) + len(node.keywords)
    arguments = Arguments(len(positional), keywords, is_complete)
    position = context.source.position(node)
    on_instance, evidence = callee.on_instance, callee.evidence
    context.note(Call(callee.sources, arguments, on_instance, evidence, position, context.branch))


def _construct(
    context: Context, node: ast.Call, callee: Imported, *, is_partial: bool = False
) -> None:
    keywords = [each for each in node.keywords if each.arg != "server_args"]
    others = [each.value for each in node.keywords if each.arg == "server_args"]
    context.pass_on(*map(context.evaluate, [*node.args[is_partial:], *others]))
    unseen = "not all of its options are keywords" if others or len(node.args) > 1 else ""
    unseen = "later calls may add options" if is_partial else unseen
    options = context.collector.fragment(is_dict=True)
    mappings.add_keywords(context, options, keywords, "", bool(unseen))
    receiver: Receiver = "tool" if callee.path.endswith(".Runtime") else "sglang"
    is_options = members.is_server_args_class(callee)
    call = Keywords(
        context.source.position(node),
        receiver,
        context.branch,
        (),
        is_for_an_engine=members.is_sglangs_class(callee, *_ENGINES),
        result_escapes=is_options and node not in context.unused_results(context.function),
    )
    context.collector.use(Use(options, context.branch, unseen, receiver, call))


def _run_command(context: Context, node: ast.Call) -> None:
    is_spread = last_name(node.func) == "create_subprocess_exec"
    for value in map(context.evaluate, [ast.Tuple(node.args)] if is_spread else node.args):
        if isinstance(value, Fragment):
            context.collector.use(Use(value, context.branch))
    _arguments(context, node, start=len(node.args))


def _pass_server_flags(context: Context, node: ast.Call, *, takes_only_flags: bool) -> None:
    function, named = last_name(node.func), [("", argument) for argument in node.args]
    named += [(keyword.arg or "", keyword.value) for keyword in node.keywords]
    for name, argument in named:
        value = context.evaluate(argument, name)
        is_flags = takes_only_flags or not name or name in _SERVER_FLAGS
        if is_flags and isinstance(value, Fragment) and not value.is_dict:
            unseen = "" if takes_only_flags else TEST_HELPER_ADDS
            is_certain = takes_only_flags or name or function.startswith("popen_launch")
            receiver: Receiver = "sglang" if is_certain and "bench" not in function else "tool"
            context.collector.use(Use(value, context.branch, unseen=unseen, receiver=receiver))
        else:
            context.pass_on(value)


def _other(context: Context, node: ast.Call, callee: Value, path: str, hint: str) -> Value:
    name, first = last_name(node.func), node.args[0] if node.args else None
    if path == "dict":
        return mappings.from_arguments(context, None, node, hint)
    if path in ("getattr", "hasattr", "setattr") and len(node.args) > 1:
        return _by_name(context, node, path)
    of = last_name(node.func.value) if isinstance(node.func, ast.Attribute) else ""
    if f"{of}.{name}" in _PATCHES and node.args[1:] and (member := text_of(node.args[1])):
        owner, position = context.evaluate(node.args[0]), context.source.position(node.args[1])
        if any(keyword.arg in ("raising", "create") for keyword in node.keywords):
            context.probed.add(member)
        elif isinstance(owner, Imported):
            members.member(context, node.args[0], owner, member, "read", position)
        context.pass_on(owner)
        _arguments(context, node, start=2)
        return None
    if _RUNS_A_COMMAND.fullmatch(path):
        _run_command(context, node)
        return NOT_SGLANGS
    if _SAME.fullmatch(path) and first and not node.args[1:]:
        value = context.evaluate(first, hint)
        if isinstance(value, InstalledVersion):
            return InstalledVersion("other")
        return _containing(context, value) if isinstance(value, Fragment) else value
    if name in _LOGS:
        for argument in node.args:
            context.evaluate(argument)
        _arguments(context, node, start=len(node.args))
        return NOT_SGLANGS
    if path == "functools.partial" and first:
        if constructor := _constructor(context.evaluate(first)):
            _construct(context, node, constructor, is_partial=True)
        else:
            _arguments(context, node, start=1)
        return None
    if path.startswith("sglang_compat"):
        return _this_library(context, node, name)
    if name == "add_argument" or _SERVES_A_ROUTE.fullmatch(name):
        context.pass_on(*(context.without_routes().evaluate(each.value) for each in node.keywords))
        return None
    if first and (result := _named_by_text(context, first, name)):
        return result
    values = _arguments(context, node)
    requests.note_call(context, node, callee, values)
    return _result_of(context, node, path, values)


def _named_by_text(context: Context, node: ast.expr, function: str) -> Value:
    text = text_of(node) or ""
    if text == "sglang" and function in ("version", "get_version", "get_distribution"):
        return InstalledVersion("release" if function == "get_distribution" else "text")
    if text.startswith("sglang.") and function == "find_spec":
        return Condition(can_import(text))
    if re.fullmatch(r"sglang(\.\w+)+", text) and function in ("import_module", "importorskip"):
        position, is_skipped = context.source.position(node), function == "importorskip"
        return context.import_module(text, position, "handled" if is_skipped else "raises")
    return None


def _result_of(context: Context, node: ast.Call, path: str, values: list[Value]) -> Value:
    first, name = values[0] if values else None, last_name(node.func)
    is_options = isinstance(first, ServerArgs) or members.is_server_args_class(first)
    if is_options and path == "dataclasses.is_dataclass":
        return Condition(UNDECIDED_VERSION)
    if is_options and (path.startswith("dataclasses.") or path == "vars"):
        context.note(Reflection(path, context.source.position(node), context.branch))
        results: dict[str, Value] = {"replace": ServerArgs("new"), "fields": OPTION_NAMES}
        return results.get(name)
    if path.startswith(("inspect.", "dataclasses.", "msgspec.")) and name in _LIST_PARAMETERS:
        if isinstance(first, ServerArgs):
            return OPTION_NAMES
        if isinstance(first, Imported) and first.is_sglangs:
            return members.parameters_of(first)
        if first is None and context.sglang_imports:
            return InstalledVersion("other")  # what follows from it may depend on the release
    if isinstance(first, InstalledVersion) and name in _VERSION_PARSERS:
        return InstalledVersion("parsed" if first.form == "text" else "other")
    if any(isinstance(value, InstalledVersion) for value in values):
        return InstalledVersion("other")
    if name in _STAND_INS or (name[:1].isupper() and not path.startswith(("typing.", "ray."))):
        return NOT_SGLANGS
    is_a_collection = path in ("set", "frozenset", "sorted")
    return first if isinstance(first, Parameters) and is_a_collection else None


def _by_name(context: Context, node: ast.Call, function: str) -> Value:
    owner_node, name_node, *rest = node.args
    owner, name = context.evaluate(owner_node), text_of(name_node)
    _arguments(context, node, start=2 if name else 1)
    if name is None:
        context.pass_on(owner)
        return None
    position = context.source.position(name_node)
    if function == "setattr":
        members.member(context, owner_node, owner, name, "write", position)
        return None
    if function == "getattr" and not rest:
        return members.member(context, owner_node, owner, name, "read", position)
    condition = members.probe(context, owner_node, owner, name, position, function == "getattr")
    # A number as the default stands in for the value. Other defaults may be a test for it.
    if condition is None and not (rest and re.fullmatch(r"-?\d+", ast.unparse(rest[0]))):
        context.probed.add(name)
    return condition if function == "hasattr" else members.by_usual_name(context, name, "any")


def _this_library(context: Context, node: ast.Call, name: str) -> Value:
    """Options that go through this library may have any release's spelling."""
    for argument in [*node.args, *(keyword.value for keyword in node.keywords)]:
        value = context.evaluate(argument)
        if isinstance(value, Fragment):
            context.collector.use(Use(value, context.branch, is_translated=True))
    if name in _APPLY_VARIABLES:
        context.note(TranslatesVariables())
    if name == "get_release" and not node.args:
        return InstalledVersion("release")
    return ServerArgs("new") if name in ("server_args", "replace") else NOT_SGLANGS
