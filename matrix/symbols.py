"""The symbol table of one wheel: follows imports between its files, and inheritance."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sglang_compat._releases.symbols.records import DIFFUSION, OPEN, Binding, Place, is_detailed
from sglang_compat._releases.symbols.shards import ITSELF
from sglang_compat._releases.symbols.signatures import Parameter, Signature
from sglang_compat._releases.symbols.usual_names import CLASSES, usual_name

from .symbol_definitions import ClassSource, Field
from .symbol_source import VALUE, ModuleSource, Name, read_module

Symbols = dict[str, dict[str, str]]  # module, name, and the text of its `Binding`

# Bases from other packages that add no public member and no constructor.
_EMPTY_BASES = {"object", "ABC", "Generic", "Protocol", "Struct"}
# These would be an eighth of the table. `sglang.test`, whose helpers others import, is read.
_OWN_TESTS = re.compile(r"sglang\.(?!test\b).*\.tests?\b")
# What SGLang's own code calls its main objects, besides their usual names.
_SHORT_NAMES = {"mr": "model_runner", "ret": "batch", "r": "req", "tm": "tokenizer_manager"}
# Most files are the same in the next release, and parsing is nearly all of the work.
_parsed: dict[tuple[str, bytes], ModuleSource] = {}


def read_symbols(root: Path, server_args_fields: Iterable[str] = ()) -> Symbols:
    """Newer releases collect the fields of `ServerArgs` at run time, so those are given."""
    linker = _Linker(dict(_read_modules(root / "sglang", "sglang")))
    symbols = {module: linker.bindings(module) for module in sorted(linker.modules)}
    for key in (f"ServerArgs.{name}" for name in server_args_fields):
        if symbols["sglang.srt.server_args"].get(key, "attribute") == "attribute":
            symbols["sglang.srt.server_args"][key] = Binding("field").text
    return symbols


def source_file(root: Path, module: str) -> Path:
    base = root.joinpath(*module.split("."))
    return base / "__init__.py" if (base / "__init__.py").is_file() else base.with_suffix(".py")


def _read_modules(folder: Path, package: str) -> Iterator[tuple[str, ModuleSource]]:
    if package == DIFFUSION:
        yield package, ModuleSource(is_open=True)
        return
    initialiser = folder / "__init__.py"
    yield package, _read_file(initialiser, package) if initialiser.is_file() else ModuleSource()
    for path in sorted(folder.iterdir()):
        if not path.stem.isidentifier() or path == initialiser:
            continue
        module = f"{package}.{path.stem}"
        if path.is_file():
            if path.suffix == ".py" and not (folder / path.stem / "__init__.py").is_file():
                yield module, _read_file(path, package)
        elif (path / "__init__.py").is_file() or _is_namespace_package(path):
            yield from _read_modules(path, module)


def _is_namespace_package(folder: Path) -> bool:
    return any(folder.rglob("*.py")) and not folder.with_suffix(".py").is_file()


def _read_file(path: Path, package: str) -> ModuleSource:
    if _OWN_TESTS.match(package):
        return ModuleSource(is_open=True)
    text = path.read_bytes()
    key = (package, hashlib.sha256(text).digest())
    if key not in _parsed:
        try:
            _parsed[key] = read_module(text, package)
        except SyntaxError as error:
            raise SystemExit(f"Cannot parse {path}: {error}. Try a newer Python.") from None
    return _parsed[key]


class _Definition(NamedTuple):
    place: Place
    name: Name
    conditional: bool = False


_MODULE = Name(Binding("module"))
_EXTERNAL = Name(Binding("external"))


class _Linker:
    def __init__(self, modules: dict[str, ModuleSource]) -> None:
        self.modules = modules
        self._namespaces: dict[str, dict[str, Name]] = {}
        self._open = {name for name, module in modules.items() if module.is_open}
        self._ancestors: dict[Place, list[Place | None]] = {}
        server = [source for name, source in modules.items() if name.startswith("sglang.srt.")]
        self._mentions = {word for source in server for word in source.mentions}
        self._set_from_outside: dict[str, set[str]] = {}  # by the name of a class
        for owner, attribute in {pair for source in server for pair in source.assigned}:
            for path in CLASSES.get(usual_name(_SHORT_NAMES.get(owner, owner)) or "", ()):
                self._set_from_outside.setdefault(path.rpartition(".")[2], set()).add(attribute)

    def namespace(self, module: str) -> dict[str, Name]:
        """The module's own names, with those of its star imports and its lazy exports."""
        if module in self._namespaces:
            return self._namespaces[module]
        source = self.modules[module]
        names = self._namespaces[module] = dict(source.names)
        for index, (other, conditional) in enumerate(source.stars):
            if other not in self.modules:
                self._open.add(module)
                continue
            for key in self._exported(other):
                own = source.names.get(key)
                if own is None or (own.stars_before <= index and not conditional):
                    names[key] = Name(source=Place(other, key), conditional=conditional)
            if other in self._open and self.modules[other].listed is None:
                self._open.add(module)
        for key, candidates in source.lazy.sources.items() if source.lazy else ():
            homes = [c for c in candidates if c in self.modules and key in self.namespace(c)]
            names.setdefault(key, Name(source=Place(homes[0], key)) if len(homes) == 1 else VALUE)
        if source.replaced_by:
            real = self._follow_dotted(module, source.replaced_by, frozenset())
            if real and real.name is _MODULE:
                other = real.place.module
                names.clear()
                names.update({key: Name(source=Place(other, key)) for key in self.namespace(other)})
            if not real or real.name is not _MODULE or real.place.module in self._open:
                self._open.add(module)
        return names

    def _exported(self, module: str) -> list[str]:
        names, source = self.namespace(module), self.modules[module]
        if source.listed is not None:
            return source.listed
        lazy = source.lazy.sources.keys() - source.names.keys() if source.lazy else set()
        hidden = source.withheld | lazy
        return [key for key in names if not key.startswith("_") and key not in hidden]

    def follow(self, place: Place, seen: frozenset[Place] = frozenset()) -> _Definition | None:
        """The definition behind a module or a name in one. None if the source does not show it."""
        if place.module.partition(".")[0] != "sglang":
            return _Definition(place, _EXTERNAL)
        if place.module not in self.modules:
            return None
        if not place.name:
            return _Definition(place, _MODULE)
        name = None if place in seen else self.namespace(place.module).get(place.name)
        if name is None:
            return self.follow(Place(place.path))
        found = None
        if name.source:
            found = self.follow(name.source, seen | {place})
        elif name.alias:
            found = self._follow_dotted(place.module, name.alias, seen | {place})
            # Two constants that are equal today are still two settings.
            if found and found.name.binding == VALUE.binding:
                found = None
        if found:
            return found._replace(conditional=found.conditional or name.conditional)
        return _Definition(place, name if name.binding else VALUE, name.conditional)

    def _follow_dotted(
        self, module: str, dotted: str, seen: frozenset[Place]
    ) -> _Definition | None:
        first, *rest = dotted.split(".")
        known = first in self.namespace(module)
        found = self.follow(Place(module, first), seen) if known else None
        for part in rest:
            if found is None or found.name is not _MODULE:
                return None
            found = self.follow(Place(found.place.module, part), seen)
        return found

    def bindings(self, module: str) -> dict[str, str]:
        table = {}
        for key in self.namespace(module):
            found = self.follow(Place(module, key))
            assert found is not None
            table[key] = self._binding(Place(module, key), found)
            if found.place == Place(module, key) and found.name.body:
                members = self._with_uses(found.place, self._members(found.place, found.name.body))
                table.update({f"{key}.{name}": member for name, member in members.items()})
        table[ITSELF] = Binding("module", OPEN if module in self._open else "")
        return {key: binding.text for key, binding in table.items()}

    def _binding(self, place: Place, found: _Definition) -> Binding:
        binding = found.name.binding
        assert binding is not None
        if found.name is _MODULE:
            binding = Binding("import", found.place.module)
        elif found.place != place and found.name is not _EXTERNAL:
            same_name = found.place.name == place.name
            binding = Binding("from", found.place.module if same_name else found.place.text)
        elif found.name.body:
            ancestors = self._lineage(place)[1:]
            words = [ancestor.text if ancestor else OPEN for ancestor in ancestors]
            if any(body.is_open for body in self._bodies(place)):
                words.append(OPEN)
            binding = Binding("class", " ".join(dict.fromkeys(words)))
        return binding._replace(conditional=found.conditional)

    def _body(self, place: Place) -> ClassSource:
        body = self.namespace(place.module)[place.name].body
        assert body is not None
        return body

    def _bodies(self, place: Place) -> list[ClassSource]:
        return [self._body(ancestor) for ancestor in self._lineage(place) if ancestor]

    def _lineage(self, place: Place) -> list[Place | None]:
        """The class and its ancestors, in the order of look-up. None is one that we cannot read."""
        if place not in self._ancestors:
            self._ancestors[place] = [None]  # for a class that hides the name of its own base
            chains: list[list[Place | None]] = []
            for base in self._body(place).bases:
                found = self._follow_dotted(place.module, base, frozenset())
                if found and found.name.or_empty_class:  # a mixin for one platform
                    found = self.follow(found.name.or_empty_class)
                if found and found.name.body:
                    chains.append(self._lineage(found.place))
                elif base.rpartition(".")[2] not in _EMPTY_BASES:
                    chains.append([None])
            self._ancestors[place] = [place, *_linearise(chains)]
        return self._ancestors[place]

    def _with_uses(self, place: Place, declared: dict[str, Binding]) -> dict[str, Binding]:
        """Adds the attributes that no ancestor has, and marks the abstract and unused methods."""
        own, *inherited = bodies = self._bodies(place)
        is_enforced = any(b.has_abc_metaclass or {"ABC", "abc.ABC"} & {*b.bases} for b in bodies)
        attributes = own.attributes | self._set_from_outside.get(place.name, set())
        for body in inherited:
            attributes = attributes - body.attributes - body.members.keys()
        detailed = is_detailed(place.module)
        members = dict.fromkeys(attributes if detailed else (), Binding("attribute"))
        for name, binding in declared.items():
            is_special = name.startswith("__")
            is_hidden = name[0] == "_" and binding.kind not in ("classmethod", "staticmethod")
            is_unused = binding.kind == "method" and not is_special and name not in self._mentions
            if detailed or is_special or binding.abstract or not is_hidden:
                members[name] = binding._replace(
                    abstract=binding.abstract and is_enforced, unused=is_unused and detailed
                )
        return members

    def _members(self, place: Place, body: ClassSource) -> dict[str, Binding]:
        bodies = self._bodies(place)
        bases = {base.rpartition(".")[2] for ancestor in bodies for base in ancestor.bases}
        if body.bases in (["NamedTuple"], ["typing.NamedTuple"]):
            constructor = _constructor([body])
        elif not body.is_dataclass and "Struct" not in bases:
            return body.members
        elif None in self._lineage(place):
            constructor = Binding("method")
        else:
            constructor = _constructor([b for b in bodies if b.is_dataclass or "Struct" in bases])
        return {"__init__": constructor, **body.members}


def _linearise(chains: list[list[Place | None]]) -> list[Place | None]:
    """Python's order of ancestors (C3). Each unreadable class counts as a different one."""
    order = []
    while chains := [chain for chain in chains if chain]:
        waiting = {ancestor for chain in chains for ancestor in chain[1:] if ancestor}
        chosen = next((chain for chain in chains if chain[0] not in waiting), chains[0])
        head = chosen[0]
        order.append(head)
        chains = [c[1:] if c is chosen or (head and c[0] == head) else c for c in chains]
    return order


def _constructor(bodies: list[ClassSource]) -> Binding:
    """The `__init__` that a dataclass, a struct or a named tuple gets from its fields."""
    fields: dict[str, Field] = {}
    for body in reversed(bodies):
        for field in body.fields:
            inherits_default = field.name in fields and fields[field.name].has_default
            fields[field.name] = field._replace(has_default=field.has_default or inherits_default)
    parameters = [
        Parameter(field.name, "keyword" if field.keyword_only else "either", not field.has_default)
        for field in fields.values()
        if field.in_constructor
    ]
    return Binding("method", str(Signature((Parameter("self", "either", True), *parameters))))
