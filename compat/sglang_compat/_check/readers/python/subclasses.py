"""The program's own classes that derive from one of SGLang's."""

from __future__ import annotations

import ast
import re

from ...._releases.symbols.signatures import Signature
from ...facts import Method, Subclass
from .context import Context, Function, Imported
from .source import last_name


def read_class(context: Context, node: ast.ClassDef) -> tuple[Imported | None, Imported | None]:
    """What `super()` stands for in it, and what the class itself does."""
    bases = list(map(context.evaluate, node.bases))
    base = next((each for each in bases if isinstance(each, Imported) and each.is_sglangs), None)
    if base is None:
        return None, None
    if len(bases) > 1:
        own = base.own if base is bases[0] else base.own | {"__init__"}
        base = base._replace(evidence="possible", own=own)
    names, methods = {*base.own, *_set_on_self(node)}, []
    for member in node.body:
        if isinstance(member, Function):
            names.add(member.name)
            signature = None if member.decorator_list else Signature.of(member.args)
            if not member.name.startswith("__"):
                methods.append(Method(member.name, signature, context.source.position(member)))
        elif isinstance(member, ast.Assign):
            names.update(map(last_name, member.targets))
        elif isinstance(member, ast.AnnAssign):  # a field may change the constructor
            names.update((last_name(member.target), "__init__"))
    own = frozenset(names | {"__init__"} if node.decorator_list else names)
    is_certain, position = base.evidence == "certain", context.source.position(node)
    context.note(Subclass(base.sources, tuple(methods), own, is_certain, position, context.branch))
    return base, base._replace(own=own)


def patched_by(context: Context, node: Function) -> Imported | None:
    """The class in `Class.method = function`."""
    assignment = rf"(?m)^ *(\w+)\.\w+ = {node.name}\b"
    found = re.search(assignment, context.source.snippet.text)
    owner = context.scope.get(found[1]) if found else None
    return owner._replace(evidence="likely") if isinstance(owner, Imported) else None


def _set_on_self(node: ast.ClassDef) -> set[str]:
    nodes = list(ast.walk(node))
    changed = {each.target for each in nodes if isinstance(each, ast.AugAssign)}
    on_self = (n for n in nodes if isinstance(n, ast.Attribute) and last_name(n.value) == "self")
    return {n.attr for n in on_self if isinstance(n.ctx, ast.Store) and n not in changed}
