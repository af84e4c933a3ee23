"""Finds the definitions and modules that moved between two neighbouring releases.

A shared name is never enough. SGLang has hundreds of different functions called `main`,
`forward` or `get_device`, so each move needs the evidence that `_Step.is_same` lists.
"""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from sglang_compat._releases.symbols.records import Binding, Place
from sglang_compat._releases.symbols.shards import ITSELF

from .symbols import Symbols, source_file

Moves = dict[str, dict[str, str]]  # the old module, the old name, and the new place

# The share of their words that two definitions have in common.
_SIMILAR = 0.5
_RELATED = 0.25


class _Wheel:
    def __init__(self, root: Path, symbols: Symbols) -> None:
        self.root = root
        self.modules = symbols.keys()
        self.kinds: dict[Place, str] = {}
        self.origins: dict[Place, Place] = {}
        self.importers: dict[Place, set[Place]] = defaultdict(set)
        self.named: dict[str, list[Place]] = defaultdict(list)
        self.code: dict[str, list[Place]] = defaultdict(list)
        self._words: dict[str, dict[str, set[str]]] = {}
        for module, names in symbols.items():
            for name, text in names.items():
                if "." not in name and not name.startswith("__"):
                    self._add(Place(module, name), Binding.parse(text))

    def _add(self, place: Place, binding: Binding) -> None:
        if origin := binding.origin(place.name):
            self.origins[place] = origin
            self.importers[origin].add(place)
        elif binding.kind != "external":
            self.kinds[place] = binding.kind
            self.named[place.name].append(place)
            if binding.kind != "value":
                self.code[place.module].append(place)

    def words(self, place: Place) -> set[str]:
        if place.module not in self._words:
            self._words[place.module] = _words_by_name(source_file(self.root, place.module))
        return self._words[place.module].get(place.name, set())


def _words_by_name(path: Path) -> dict[str, set[str]]:
    """The words in the text of each top-level definition, without its own name."""
    text = path.read_bytes()
    lines = text.splitlines()
    words: dict[str, set[str]] = defaultdict(set)
    pending: list[ast.AST] = list(ast.parse(text).body)
    while pending:
        node = pending.pop()
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            names = [node.name]
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = [n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name)]
        else:
            pending += [n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.expr)]
            continue
        found = re.findall(r"\w+", b" ".join(lines[node.lineno - 1 : node.end_lineno]).decode())
        for name in names:
            words[name] |= set(found) - {name, "def", "class", "self", "return"}
    return words


class _Step:
    def __init__(self, old: _Wheel, new: _Wheel) -> None:
        self.old = old
        self.new = new
        self.routes: set[tuple[str, str]] = set()  # pairs of modules that code moved between

    def likeness(self, before: Place, after: Place) -> float:
        old, new = self.old.words(before), self.new.words(after)
        return len(old & new) / len(old | new) if old or new else 1.0

    def arrivals(self, before: Place) -> list[Place]:
        """The new definitions with the same name and kind."""
        return [
            place
            for place in self.new.named.get(before.name, ())
            if place not in self.old.kinds and self.new.kinds[place] == self.old.kinds[before]
        ]

    def successor(self, before: Place) -> Place | None:
        if forwarded := self.new.origins.get(before):
            # The old path still imports. It may also have been given to another object.
            if forwarded not in self.new.kinds:
                return None
            is_plain_move = forwarded.name == before.name and forwarded not in self.old.kinds
            is_same = is_plain_move or self.likeness(before, forwarded) >= _SIMILAR
            return forwarded if is_same else None
        found = [after for after in self.arrivals(before) if self.is_same(before, after)]
        return found[0] if len(found) == 1 else None

    def is_same(self, before: Place, after: Place) -> bool:
        importers = self.old.importers.get(before, ())
        imports_followed = any(self.new.origins.get(i, i) == after for i in importers)
        namesakes = self.old.named[before.name]
        is_only_one = len(namesakes) == len(self.new.named[before.name]) == 1
        is_code = self.old.kinds[before] != "value"
        went_with_others = is_code and (before.module, after.module) in self.routes
        if imports_followed + is_only_one + went_with_others >= 2:
            return True  # even if it was rewritten on the way
        if imports_followed or is_only_one:
            return self.likeness(before, after) >= (_RELATED if imports_followed else _SIMILAR)
        departures = [place for place in namesakes if place not in self.new.kinds]
        return is_code and [p for p in departures if self.likeness(p, after) == 1] == [before]

    def moved_module(self, module: str, moves: dict[Place, Place]) -> str | None:
        """The new module that took most of this one's code, and has little else."""
        code = self.old.code.get(module, [])
        homes = Counter(moves[place].module for place in code if place in moves)
        for home, count in homes.most_common(1):
            most = count >= 2 / 3 * len(code) and count > len(self.new.code.get(home, ())) / 2
            if most and home not in self.old.modules:
                return home
        return None

    def forwarded_module(self, module: str, names: Iterable[str]) -> str | None:
        """The module that this one stood in for, with no code of its own, until it was removed."""
        if module in self.old.code:
            return None
        origins = {self.old.origins.get(Place(module, name)) for name in names}
        homes = {origin.module for origin in origins if origin and origin.name}
        for home in sorted(homes & self.new.modules):
            public = {place for place in self.old.code.get(home, ()) if place.name[0] != "_"}
            others = (self.old.origins.get(Place(home, o.name), o) for o in origins if o and o.name)
            covers = all(
                o.module == home or Place(home, o.name) in self.old.origins for o in others
            )
            if public and public <= origins and covers and not home.startswith(f"{module}."):
                return home
        return None


def find_moves(before: Path, old: Symbols, after: Path, new: Symbols) -> Moves:
    """What the wheel at `after` moved, compared with the wheel at `before`."""
    step = _Step(_Wheel(before, old), _Wheel(after, new))
    departed = [place for place in step.old.kinds if place not in step.new.kinds]
    moves = {place: home for place in departed if (home := step.successor(place))}
    step.routes = {(p.module, moves[p].module) for p in moves if step.old.kinds[p] != "value"}
    moves |= {p: home for p in departed if p not in moves and (home := step.successor(p))}
    removed = sorted(old.keys() - new.keys())
    modules = {module: heir for module in removed if (heir := step.moved_module(module, moves))}
    for place in departed:
        # Within a module that moved, even a common name is the same thing.
        if place not in moves and place.module in modules:
            home = Place(modules[place.module], place.name)
            if home in step.arrivals(place):
                moves[place] = home
    for module in removed:
        heir = _moved_package(module, modules, old, new) or step.forwarded_module(
            module, old[module]
        )
        if heir:
            modules.setdefault(module, heir)
    table: Moves = {module: {ITSELF: home} for module, home in modules.items()}
    for place, home in moves.items():
        same_name = home.name == place.name
        table.setdefault(place.module, {})[place.name] = home.module if same_name else home.text
    return table


def _moved_package(package: str, modules: dict[str, str], old: Symbols, new: Symbols) -> str | None:
    """The new package that holds most of this one's modules, and few others."""

    def children(parent: str, symbols: Symbols) -> list[str]:
        return [module for module in symbols if module.rpartition(".")[0] == parent]

    before = children(package, old)
    homes = Counter(modules[child].rpartition(".")[0] for child in before if child in modules)
    for home, count in homes.most_common(1):
        if (
            home not in old
            and count >= 2 / 3 * len(before)
            and count > len(children(home, new)) / 2
        ):
            return home
    return None
