"""The rules of docs/architecture.md: which folder imports which, and where facts stand."""

import ast
import graphlib
import re
import subprocess
import sys
from functools import cache

from matrix.paths import PACKAGE, ROOT

FILES = sorted(PACKAGE.rglob("*.py"))


def layout():
    """By folder: the folders that it imports, and its entry points. The page is the authority."""
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    rows = re.findall(r"^\| `(_\w+)` \|[^|]+\|([^|]+)\|([^|]+)\|$", page, re.M)
    return {
        folder: (re.findall(r"`(\w+)`", imports), re.findall(r"`([\w.]+)`", entry_points))
        for folder, imports, entry_points in rows
    }


def reachable(folder, table):
    return {folder}.union(*(reachable(other, table) for other in table[folder][0]))


@cache
def tree_of(path):
    return ast.parse(path.read_bytes())


def imported_files(path, node, *, for_types=True):
    if not for_types and isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.level:
        base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
        for alias in node.names:
            candidates = (
                base / f"{alias.name}.py",
                base / alias.name / "__init__.py",
                base / "__init__.py",
                base.with_suffix(".py"),
            )
            yield next(file for file in candidates if file.is_file())
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from imported_files(path, child, for_types=for_types)


@cache
def imports_between_folders():
    """The importing file and its folder, and the imported folder and its module."""
    found = set()
    for path in FILES:
        folder = path.relative_to(PACKAGE).parts[0]
        for file in imported_files(path, tree_of(path)) if path.parent != PACKAGE else ():
            other, *module = file.relative_to(PACKAGE).with_suffix("").parts
            if file.parent != PACKAGE and other != folder:
                found.add((path.name, folder, other, ".".join(module).removesuffix(".__init__")))
    return found


def test_the_page_lists_every_folder():
    assert layout().keys() == {path.parent.name for path in PACKAGE.glob("*/__init__.py")}


def test_folders_import_only_what_the_table_allows():
    table, imports = layout(), imports_between_folders()
    assert imports
    assert [item for item in imports if item[2] not in reachable(item[1], table)] == []


def test_folders_are_entered_through_their_entry_points_and_each_is_used():
    listed = {(folder, module) for folder, (_, modules) in layout().items() for module in modules}
    assert {(other, module) for _, _, other, module in imports_between_folders()} == listed


def test_there_is_no_import_cycle():
    """Imports inside functions count too. Those for annotations alone do not."""
    graph = {p: set(imported_files(p, tree_of(p), for_types=False)) - {p} for p in FILES}
    assert sum(map(len, graph.values())) > len(graph)
    graphlib.TopologicalSorter(graph).prepare()


def test_no_import_is_absolute_so_the_package_can_be_vendored():
    absolute = re.compile(r"^\s*(from|import) sglang_compat", re.M)
    assert [path.name for path in FILES if absolute.search(path.read_text("utf-8"))] == []


def test_a_release_number_stands_only_in_releases_and_options():
    """Comments and docstrings may name one."""
    found = []
    for path in FILES:
        if path.relative_to(PACKAGE).parts[0] in ("_releases", "_options", "__init__.py"):
            continue
        nodes = list(ast.walk(tree_of(path)))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
        release = re.compile(r"(?<![\d.])(0\.[5-9]|[1-9]\.\d+)\.\d+(?!\.?\d)")
        found += [(path.name, text) for text in map(str, texts) if release.search(text)]
    assert found == [("report.py", "2.1.0")]  # the version of SARIF


def test_a_translation_imports_nothing_heavy():
    program = (
        "import sys, sglang_compat as sc; sc.translate({'tp_size': 2}, release='0.5.9');"
        "print(*sys.modules)"
    )
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    modules = run.stdout.split()
    assert {"yaml", "psutil", "torch", "sglang", "http", "subprocess"}.isdisjoint(modules)
    folders = {name.split(".")[1] for name in modules if name.startswith("sglang_compat.")}
    assert folders == {"_base", "_releases", "_options"}
