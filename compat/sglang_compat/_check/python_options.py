"""The options that a Python call passes, through keywords and literal dicts."""

from __future__ import annotations

import ast
from collections.abc import Callable

from .model import Entry, Site, Span, unknowable
from .python_source import Path, PythonSource, has_parameter, is_text, scopes
from .styles import AssignmentStyle, DictStyle, Style

_KEYWORD, _ASSIGNMENT = Style(), AssignmentStyle()
_SHARED = "other code uses this dict"


def text_entry(source: PythonSource, key: ast.expr, value: ast.expr, in_dict: bool) -> Entry:
    """An entry whose name is a string: `"name": value`, or `mapping["name"] = value`."""
    name, key_span, value_span = source.literal(key), source.span(key), source.span(value)
    start = source.text.find(name, *key_span)
    span = Span(key_span.start, value_span.end)
    style = DictStyle(source.text[key_span.end - 1]) if in_dict else _ASSIGNMENT
    bracketed = "(" in source.text[key_span.end : value_span.start]
    held = "its name is not written plainly" if start < 0 else ""
    removal = span if in_dict and not bracketed else None
    name_span = Span(start, start + len(name))
    return Entry(name, source.literal(value), span, name_span, value_span, style, removal, held)


class OptionReader:
    """`is_builder` tells the calls that hand their keywords to SGLang."""

    def __init__(self, source: PythonSource, is_builder: Callable[[ast.AST, Path], bool]) -> None:
        self.source, self.is_builder = source, is_builder

    def site(self, call: ast.Call, path: Path) -> Site:
        site = Site(self.source.span(call).start)
        self.add_keywords(site, call, path, frozenset())
        return site

    def add_keywords(self, site: Site, call: ast.Call, path: Path, seen: frozenset[str]) -> None:
        for keyword in call.keywords:
            if keyword.arg is None:
                self.add_mapping(site, keyword.value, path, seen)
            elif keyword.arg == "server_args":
                site.complete = False
            else:
                span, value = self.source.span(keyword), keyword.value
                name = Span(span.start, span.start + len(keyword.arg))
                literal, value_span = self.source.literal(value), self.source.span(value)
                site.entries.append(
                    Entry(keyword.arg, literal, span, name, value_span, _KEYWORD, span)
                )

    def add_arguments(self, site: Site, call: ast.Call, path: Path, seen: frozenset[str]) -> None:
        """For `dict(...)` and `update(...)`, which take a mapping and keywords."""
        for argument in call.args:
            self.add_mapping(site, argument, path, seen)
        self.add_keywords(site, call, path, seen)

    def add_mapping(self, site: Site, node: ast.expr, path: Path, seen: frozenset[str]) -> None:
        match node:
            case ast.Dict(keys, values):
                for key, value in zip(keys, values, strict=True):
                    if key is None:
                        self.add_mapping(site, value, path, seen)
                    elif is_text(key):
                        site.entries.append(text_entry(self.source, key, value, in_dict=True))
                    else:
                        self._add_unknown(site, key, "the option")
            case ast.Call(ast.Name("dict")):
                self.add_arguments(site, node, path, seen)
            case ast.Name(name) if name not in seen and self._add_named(site, name, path, seen):
                pass
            case _:
                self._add_unknown(site, node, "the options in")

    def _add_unknown(self, site: Site, node: ast.expr, what: str) -> None:
        written = self.source.source(node).partition("(")[0].split()[0][:40]
        site.unknown.append(unknowable(self.source.span(node).start, f"{what} {written}"))

    def _add_named(self, site: Site, name: str, path: Path, seen: frozenset[str]) -> bool:
        """Follows a name that is bound once. Returns False if it cannot."""
        for scope in scopes(path):
            uses = self.source.uses(name, scope)
            stores = [above[-1] for use, above in uses if isinstance(use.ctx, ast.Store)]
            if has_parameter(scope, name) or stores:
                break
        else:
            return False
        bound = [s for s in stores if not isinstance(s, ast.AugAssign)]
        if has_parameter(scope, name) or len(bound) != 1:
            return False
        if not isinstance(bound[0], (ast.Assign, ast.AnnAssign)) or bound[0].value is None:
            return False
        first, seen = len(site.entries), seen | {name}
        self.add_mapping(site, bound[0].value, path, seen)
        later = [(*path, *above) for _, above in uses if above[-1] is not bound[0]]
        private = [self._add_use(site, above, seen) for above in later]
        if not all(private):
            site.complete = False
            for entry in site.entries[first:]:
                entry.held = _SHARED
        return True

    def _add_use(self, site: Site, path: Path, seen: frozenset[str]) -> bool:
        """Adds what one use of a dict puts in it. False if other code may rely on its keys."""
        match path[-2:]:
            case (ast.Call() as call, ast.keyword(None)):
                return self.is_builder(call, path)
            case (ast.Assign(value=value), ast.Subscript(_, key, ast.Store())):
                site.complete = False  # the assignment may be conditional
                if is_text(key):
                    site.entries.append(text_entry(self.source, key, value, in_dict=False))
                else:
                    self._add_unknown(site, key, "the option")
                return True
            case (ast.Call() as call, ast.Attribute(_, "update")):
                site.complete = False
                self.add_arguments(site, call, path, seen)
                return True
            case (ast.Dict() | ast.keyword() | ast.Assign() | ast.AnnAssign(), ast.Dict()):
                return True  # merged into another literal
        return False
