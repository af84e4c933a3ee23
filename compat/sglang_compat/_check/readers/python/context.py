"""What the Python reader knows: the value of each expression and name, and where it is."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from ...branches import AllOf, Block, Branch, Not, Test, any_of, is_within, mentions_sglang
from ...facts import Evidence, Fact, Holder, Import, Source
from ...probes import has_symbol
from ...snippets import Place
from ..collector import Collector
from ..fragments import Fragment, Unseen, Use
from ..shell import ShellReader
from .modules import Modules
from .source import PythonSource, last_name

Function = ast.FunctionDef | ast.AsyncFunctionDef
_MAX_SOURCES = 8
Evaluate: TypeAlias = "Callable[[Context, ast.expr, str], Value]"
PASSED_ON = "code that is not followed may add options"


class Imported(NamedTuple):
    """A module, or something in one."""

    sources: tuple[Source, ...]
    on_instance: bool = False  # a member of an object of the class
    evidence: Evidence = "certain"
    own: frozenset[str] = frozenset()  # for the program's subclass of this class, what it defines
    module: str = ""  # for one of the repository's modules, where it is

    @property
    def path(self) -> str:
        return self.sources[0].path

    @property
    def is_sglangs(self) -> bool:
        return self.path == "sglang" or self.path.startswith("sglang.")

    @property
    def exists(self) -> Test:
        return any_of(*(has_symbol(source.path) for source in self.sources))

    def member(self, name: str) -> Imported:
        sources = tuple(Source(f"{path}.{name}", branch) for path, branch in self.sources)
        return Imported(sources, evidence=self.evidence)


class Instance(NamedTuple):
    """An object of one of SGLang's classes, or what one of its functions returns."""

    of: Imported


class ServerArgs(NamedTuple):
    holder: Holder


class InstalledVersion(NamedTuple):
    form: Literal["text", "parsed", "release", "other"]  # release: this library's `Release`


class Condition(NamedTuple):
    test: Test


class Parameters(NamedTuple):
    """The signature of one of SGLang's functions, or the names in it."""

    of: Imported | None  # None for the fields of ServerArgs


class Route(NamedTuple):
    path: str


class Marker(NamedTuple):
    name: str


OPTION_NAMES = Parameters(None)
NOT_SGLANGS = Marker("a value that is known to be something else")
Value: TypeAlias = (
    Imported
    | Instance
    | ServerArgs
    | InstalledVersion
    | Condition
    | Parameters
    | Route
    | Marker
    | Fragment
    | None
)


class _Binding(NamedTuple):
    value: Value
    branch: Branch


class Scope:
    def __init__(self, parent: Scope | None, *, runs_later: bool = False) -> None:
        self._parent, self._runs_later = parent, runs_later
        self._fragments: dict[str, list[Fragment]] = {}  # all that each name has been bound to
        self._bindings: dict[str, _Binding] = {}
        self.knows_a_name = False

    def has(self, name: str) -> bool:
        return name in self._bindings or bool(self._parent and self._parent.has(name))

    def get(self, name: str) -> Value:
        owner, runs_later = self, False
        while name not in owner._bindings:
            if owner._parent is None:
                return None
            owner, runs_later = owner._parent, runs_later or owner._runs_later
        if runs_later:
            for fragment in owner._fragments.pop(name, ()):
                fragment.add(Unseen(f"a function uses {name}, which may have changed by then"))
                # Other modules may import it, and look its keys up.
                fragment.is_used_by_other_code |= fragment.is_dict and owner._parent is None
        return owner._bindings[name].value

    def known_names(self) -> list[str]:
        return [n for n, bound in self._bindings.items() if _is_known(bound.value)]

    def exports(self) -> dict[str, Value]:
        return {n: bound.value for n, bound in self._bindings.items() if _is_exported(bound.value)}

    def bind(self, name: str, value: Value, branch: Branch) -> None:
        """In a branch that may not run, the name may keep its earlier value."""
        earlier = self._bindings.get(name)
        if isinstance(value, Fragment):
            self._fragments.setdefault(name, []).append(value)
        if earlier is not None and not is_within(earlier.branch, branch):
            value = _either(earlier.value, value, branch)
        self._bindings[name] = _Binding(value, branch)
        self.knows_a_name |= _is_known(value)


def _is_known(value: Value) -> bool:
    return value is not None and value is not NOT_SGLANGS and not isinstance(value, Condition)


def _is_exported(value: Value) -> bool:
    if isinstance(value, Imported):
        return value.is_sglangs or bool(value.module)
    if isinstance(value, Condition):
        return mentions_sglang(value.test)
    return isinstance(value, Instance | ServerArgs | InstalledVersion | Parameters)


def _either(earlier: Value, later: Value, branch: Branch) -> Value:
    test = branch[-1].test
    if isinstance(earlier, Imported) and isinstance(later, Imported):
        ours = [each for value in (earlier, later) if value.is_sglangs for each in value.sources]
        sources = tuple(ours[:_MAX_SOURCES]) or later.sources
        return later._replace(sources=sources, own=earlier.own | later.own)
    if isinstance(earlier, Imported) and mentions_sglang(test):
        return earlier  # the fallback for a release that lacks it
    if isinstance(earlier, Condition) and isinstance(later, Condition):
        return Condition(any_of(AllOf((test, later.test)), AllOf((Not(test), earlier.test))))
    for fragment in (each for each in (later, earlier) if isinstance(each, Fragment)):
        fragment.add(Unseen(f"{fragment.name or 'it'} depends on the branch that runs"))
    if isinstance(earlier, Fragment):
        if not isinstance(later, Fragment):
            return earlier
        if later.is_dict == earlier.is_dict:
            later.parts = [(part, branch) for part, _ in later.parts]
            later.add(earlier)
    return later if type(earlier) is type(later) or earlier in (None, NOT_SGLANGS) else None


class Guard(NamedTuple):
    """What the `except ImportError` around the current statement does."""

    sets_to_none: frozenset[str]
    has_fallback: bool
    fallback: Test = True

    def applied_to(self, found: Import, local_name: str) -> Import:
        if local_name in self.sets_to_none and not self.has_fallback:
            return found._replace(failure="none")
        found = found._replace(fallback=self.fallback)
        return found._replace(failure="fallback" if self.has_fallback else "handled")


class Home(NamedTuple):
    """Where a file's imports lead."""

    modules: Modules[Value]
    folder: str


class Context:
    """One place in the code. A copy stands for a place inside it, and shares all that is found."""

    source: PythonSource
    function: ast.AST  # the one that is being read, or the module

    def __init__(self, collector: Collector, evaluate: Evaluate, home: Home | None) -> None:
        self.collector, self._evaluate, self.home = collector, evaluate, home
        self.shell = ShellReader(collector)
        self.scope = self.module_scope = Scope(None)
        self.guard: Guard | None = None
        self.branch: Branch = ()
        self.names_routes = True  # False where a path is served or compared, and not requested
        self.around_class: Scope | None = None  # in a class body, the scope that its methods see
        self.attributes = Scope(None)  # those of `self`, in the class that is being read
        self.base_class: Imported | None = None  # if it is one of SGLang's, or derives from one
        self.own_class: Imported | None = None
        self.defined: set[str] = set()  # the functions, methods and fields of this file
        self.probed: set[str] = set()  # attributes that it knows may be missing
        self.sglang_imports: set[str] = set()
        self.sampling_params: dict[Place, Fragment] = {}  # by the item that holds each
        # A function's body runs after the code around it, so it is read after that code.
        self.unread: deque[tuple[Function, Context]] = deque()
        self.unused_results = cache(_unused_results)

    def inside(self, *blocks: Block) -> Context:
        inner = object.__new__(Context)  # `copy` is several times slower
        inner.__dict__ = self.__dict__.copy()
        inner.branch += blocks
        return inner

    def without_routes(self) -> Context:
        inner = self.inside()
        inner.names_routes = False
        return inner

    def note(self, fact: Fact) -> None:
        self.collector.facts.append(fact)

    def evaluate(self, node: ast.expr, hint: str = "") -> Value:
        """`hint` is the name that the value is given: a variable, a keyword or a key."""
        return self._evaluate(self, node, hint)

    def pass_on(self, *values: Value) -> None:
        """They go to code that is not followed."""
        for value in values:
            if isinstance(value, Fragment):
                self.collector.use(Use(value, self.branch, unseen=PASSED_ON))

    def import_module(
        self, module: str, position: int, failure: Literal["raises", "handled"]
    ) -> Imported:
        found = Import(module, "", position, self.branch, position, failure=failure)
        self.note(self.guard.applied_to(found, "") if self.guard else found)
        return Imported((Source(module, self.branch),))

    def exported(self, module: str, name: str) -> Value:
        """A name in one of the repository's modules, if it is a module too or comes from SGLang."""
        if not module or self.home is None:
            return None
        value = self.home.modules.names(module, name).get(name)
        if isinstance(value, Imported) and value.is_sglangs:
            self.sglang_imports.add(value.path)
        inner = self.home.modules.locate(module, f".{name}") if value is None else ""
        return Imported((Source(f".{name}", ()),), module=inner) if inner else value

    def evaluate_children(self, node: ast.AST) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.pass_on(self.evaluate(child))
            elif child._fields:
                self.evaluate_children(child)


def _unused_results(function: ast.AST) -> set[ast.AST]:
    """Calls whose result is dropped, only handed to a launcher, or put in a name that is too."""
    unused: set[ast.AST] = set()
    assigned: dict[ast.AST, str] = {}
    reads: list[ast.Name] = []
    for node in ast.walk(function):
        match node:
            case ast.Expr(value):
                unused.add(value)
            case ast.Assign([ast.Name(name)], value):
                assigned[value] = name
            case ast.Call() if last_name(node) in ("Engine", "launch_server"):
                unused.update([*node.args, *(keyword.value for keyword in node.keywords)])
            case ast.Name(_, ast.Load()):
                reads.append(node)
    read = {name.id for name in reads if name not in unused}
    return unused | {value for value, name in assigned.items() if name not in read}
