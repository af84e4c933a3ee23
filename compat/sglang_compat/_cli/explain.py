"""`explain`: the history of one name."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator

from .._base.errors import error_for
from .._base.redaction import show
from .._base.suggestions import in_no_release, nearest
from .._options import FlagError, FlagReader, unknown_option
from .._options.rules import (
    OUTPUT_ONLY,
    RULES,
    Context,
    RefusedError,
    Setting,
    SingleValue,
    is_variable,
    setting_of,
)
from .._options.rules.graphs import SWITCHES
from .._releases import (
    FlagRecord,
    Release,
    catalogue,
    catalogued,
    implied_field,
    newest_release,
    routes,
)
from .common import Commands

_KEYS = {
    "none": "needs no key",
    "api": "needs api_key, if the server has one",
    "admin_if_set": "needs admin_api_key if the server has one, otherwise api_key",
    "admin": "always needs admin_api_key",
}


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "explain", help="show how an option, flag, variable or route changed between releases"
    )
    command.add_argument(
        "name", metavar="NAME", help="such as tp_size, --tp-size, SGLANG_LOG_GC or /generate"
    )
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    print(*list(explain(arguments.name)), sep="\n")
    return 0


def explain(name: str) -> Iterator[str]:
    if name.startswith("/"):
        yield from _explain_route(name)
        return
    newest = newest_release()
    if name.startswith("-") or (not is_variable(name) and name not in catalogue.table("fields")):
        reader = FlagReader(newest, newest)
        try:
            flag = reader.full_name("--" + name.lstrip("-").replace("_", "-"))
        except FlagError as error:
            problem = error.problem if name.startswith("-") else unknown_option(name, newest)
            raise error_for([problem]) from None
        yield f"Flag {flag}"
        yield from _state_lines(lambda v: _flag_state(catalogue.snapshot("flags", v).get(flag)))
        name = next((field for field, _ in reader.records(flag)), implied_field(flag))
        if name not in catalogue.table("fields"):
            return
    if is_variable(name):
        yield from _explain_variable(name)
    else:
        yield f"Option {name}"
        yield from _state_lines(lambda version: _field_state(name, catalogued(version)))
        for key in catalogue.table("choices"):
            if key.startswith(f"{name}="):
                releases = catalogue.spans(catalogue.releases_with("choices", key))
                yield f"  value {key.partition('=')[2]}: {releases}"
    if name in RULES and RULES[name].summary:
        yield f"Rule: {RULES[name].summary}"


def _explain_variable(name: str) -> Iterator[str]:
    known = catalogue.table("variables").keys() | {n for n in RULES if is_variable(n)}
    if known.isdisjoint((name, name.replace("SGL_", "SGLANG_", 1))):
        raise error_for([in_no_release("variable", name, nearest(name, known))])
    yield f"Variable {name}"
    yield from _state_lines(lambda version: _variable_state(name, catalogued(version)))
    if name in OUTPUT_ONLY:
        yield f"Rule: SGLang overwrites it from the option {OUTPUT_ONLY[name]}, so set the option"


def _explain_route(name: str) -> Iterator[str]:
    path = routes.declared_path(name)
    having = routes.releases_with_route(path)
    if not having:
        raise error_for([in_no_release("route", path, nearest(path, catalogue.table("routes")))])
    yield f"Route {path}"
    yield from _state_lines(lambda version: _route_state(path, version))
    names = {name for version in having for name in routes.routes_of(version)[path].fields}
    fields_by_span: dict[str, list[str]] = {}
    for name in sorted(names):
        span = catalogue.spans(routes.releases_with_field(path, name))
        fields_by_span.setdefault(span, []).append(name)
    for span, fields in fields_by_span.items():
        yield f"  fields on {span}: {', '.join(fields)}"
    if path in routes.REPLACEMENTS:
        yield f"To work on every release, use {routes.REPLACEMENTS[path]}"


def _state_lines(state_on: Callable[[str], str]) -> Iterator[str]:
    """One line for each state that a name has had, with the releases that are in that state."""
    versions_by_state: dict[str, list[str]] = {}
    for version in catalogue.versions():
        versions_by_state.setdefault(state_on(version), []).append(version)
    for state, versions in versions_by_state.items():
        yield f"  {catalogue.spans(versions)}: {state}"


def _field_state(name: str, release: Release) -> str:
    if name not in release:
        has_successor = _successors(setting_of(name), release)
        return f"not available; {advice(name, release)}" if has_successor else "not available"
    default, kind = release.fields[name]
    flags = ", ".join(release.flags_of.get(name, ())) or "no flag"
    return f"{kind}, {'no fixed default' if default is ... else f'default {default!r}'}; {flags}"


def _variable_state(name: str, release: Release) -> str:
    rule = setting_of(name)
    spelling = rule.spellings.get(name) if isinstance(rule, SingleValue) else None
    if release.reads(name) and (spelling is None or spelling.works_on(release)):
        return "read at import" if release.variable(name)["read"] == "import" else "read"
    others = [other for other in _successors(rule, release) if other != name]
    state = "SGLang fails at start-up" if release.rejects(name) else "not read"
    return f"{state}; see {', '.join(others)}" if others else state


def _flag_state(record: FlagRecord | None) -> str:
    if record is None:
        return "not available"
    words = {
        None: "works",
        "deprecated": "deprecated alias",
        "ignored": "ignored",
        "rejected": "SGLang exits with an error",
    }
    return words[record.get("use")] + (f" for {record['field']}" if "field" in record else "")


def _route_state(path: str, version: str) -> str:
    route = routes.routes_of(version).get(path)
    return f"{', '.join(route.methods)}; {_KEYS[route.key]}" if route else "not available"


def _successors(setting: Setting, release: Release) -> list[str]:
    """The names under which the release has the setting."""
    if isinstance(setting, SingleValue):
        return [name for name, spelling in setting.spellings.items() if spelling.works_on(release)]
    return [n for n in setting.names if (release.reads(n) if is_variable(n) else n in release)]


def advice(name: str, release: Release) -> str:
    setting = setting_of(name)
    others = [other for other in _successors(setting, release) if other != name]
    if setting is SWITCHES:  # it has too many spellings for a list of them to help
        return "; ".join(f"for {on}, {_switch_advice(name, on, release)}" for on in (True, False))
    if others:
        return f"use {', '.join(others)}"
    if isinstance(setting, SingleValue) and setting.no_op:
        return f"remove it: {setting.summary}"
    return unsupported(setting.summary)


def unsupported(reason: str) -> str:
    return f"unsupported: {reason}" if reason else "unsupported"


def _switch_advice(name: str, on: bool, release: Release) -> str:
    try:
        context = Context(release, source=release, options={name: on}, env=None)
        written = SWITCHES.translate({name: on}, context)
    except RefusedError:
        return "unsupported"
    return f"use {show(written.values)}" if written.values else "remove it"
