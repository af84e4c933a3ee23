"""Writes the table of what each release reads from a draft, and says what a release changed."""

from __future__ import annotations

import ast
import json
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sglang_compat._releases import catalogue, drafts

from . import wheels

Sections = dict[str, set[str]]
# The usual model of each algorithm, with the files that parse its config.
_READERS = {
    "eagle3": ("models/llama_eagle3.py",),
    "dflash": ("models/dflash.py", "speculative/dflash_utils.py"),
    "dspark": ("models/dspark.py", "speculative/dspark_components/dspark_config.py"),
}
_HOOKS = {"eagle3": ("eagle3",), "dflash": ("dflash",), "dspark": ("dspark", "dflash")}
_CONFIG = re.compile(r"(?<!quant_)(?<!model_)(config|cfg)_?$")
_PARSED_CONFIG = re.compile(r"draft_(config|cfg)$")
_READS_LAST_LAYER = re.compile(
    r"(end_layer|num_layers|num_hidden_layers|len\(self\.layers\)|\+ 1)\)?\s+in\s+"
    r"self\.(model\.)?layers_to_capture"
)
_MODELS = "sglang.srt.models."


class _Class(NamedTuple):
    bases: list[str]
    hooks: dict[str, bool]  # whether each adds 1 to the ids


class _File(NamedTuple):
    classes: dict[str, _Class]
    imported: dict[str, tuple[str, str]]  # from other models' files
    entries: list[str]
    reads_last_layer: bool


def update(versions: Sequence[str]) -> None:
    """Reads these releases, keeps what is recorded of the others, and prints the changes."""
    read = {version: sections_of(wheels.unpacked(version)) for version in versions}
    sections = []
    for section in sorted(read[versions[0]]):
        names = {*drafts.table().get(section, ()), *(n for r in read.values() for n in r[section])}
        rows = []
        for name in sorted(names):
            having = set(drafts.releases_with(section, name)) - set(versions)
            having |= {version for version in versions if name in read[version][section]}
            rows.append(f"  {json.dumps(name)}: {json.dumps(turns_of(having))}")
        sections.append(f' "{section}": {{\n' + ",\n".join(rows) + "\n }")
    Path(drafts.PATH).write_text("{\n" + ",\n".join(sections) + "\n}\n", encoding="utf-8")
    drafts.table.cache_clear()
    for version in versions:
        print(f"\nDrafts: what {version} changed", *changes_in(version), sep="\n  ")


def changes_in(version: str) -> list[str]:
    return [
        f"{section}: {'added' if turns.index(version) % 2 == 0 else 'removed'} {name}"
        for section, rows in drafts.table().items()
        for name, turns in rows.items()
        if version in turns and section != "models"
    ]


def sections_of(root: Path) -> Sections:
    source = root / "sglang" / "srt"
    files = {
        ".".join(path.relative_to(source / "models").with_suffix("").parts): _file(
            path.read_bytes()
        )
        for path in (source / "models").rglob("*.py")
    }
    models = {name: module for module, file in files.items() for name in file.entries}
    names = (source / "speculative" / "spec_info.py").read_text("utf-8")
    sections = {"models": set(models), drafts.NO_LAST_LAYER: set()}
    sections["algorithms"] = {kind for kind in _READERS if re.search(rf"\b{kind.upper()}\b", names)}
    for kind, readers in _READERS.items():
        trees = [ast.parse(p.read_bytes()) for name in readers if (p := source / name).exists()]
        sections[f"{kind} keys"] = {key for tree in trees for key in _config_keys(tree)}
        sections[f"{kind} weights"] = {name for tree in trees for name in _weight_names(tree)}
        sections[f"{kind} drafts"] = {n for n, module in models.items() if _kind(n, module) == kind}
        sections[f"{kind} targets"] = set()
    for name, module in models.items():
        if _kind(name, module) is None:
            _add_target(name, list(_ancestors(module, name, files)), files, sections)
    return sections


def _kind(name: str, module: str) -> str | None:
    by_name = (kind for text in (name.lower(), module) for kind in _READERS if kind in text)
    return next(by_name, None)


def _add_target(
    name: str, ancestors: list[tuple[_File, _Class]], files: dict[str, _File], sections: Sections
) -> None:
    hooks: dict[str, bool] = {}
    for _, ancestor in reversed(ancestors):
        hooks.update(ancestor.hooks)
    for kind, served_by in _HOOKS.items():
        has_hook = any(f"set_{hook}_layers_to_capture" in hooks for hook in served_by)
        if kind in sections["algorithms"] and (has_hook or "__getattr__" in hooks):
            sections[f"{kind} targets"].add(name)
    # A hook that adds 1 marks the next layer's input, and the last layer has no next one.
    own = [file for file, _ in ancestors]
    used = [
        files[module] for file in own for module, _ in file.imported.values() if module in files
    ]
    if hooks and all(hooks.values()) and not any(file.reads_last_layer for file in own + used):
        sections[drafts.NO_LAST_LAYER].add(name)


def _ancestors(module: str, name: str, files: dict[str, _File]) -> Iterator[tuple[_File, _Class]]:
    file = files.get(module) or files.get(f"{module}.__init__")
    if file and name in file.classes:
        yield file, file.classes[name]
        for base in file.classes[name].bases:
            yield from _ancestors(*file.imported.get(base, (module, base)), files)
    elif file and name in file.imported:
        yield from _ancestors(*file.imported[name], files)


@cache
def _file(source: bytes) -> _File:
    classes, imported, entries = {}, {}, []
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef):
            hooks = {
                method.name: "+ 1 for" in ast.unparse(method)
                for method in node.body
                if isinstance(method, ast.FunctionDef)
                and re.fullmatch(r"set_\w+_layers_to_capture|__getattr__", method.name)
            }
            classes[node.name] = _Class([ast.unparse(base) for base in node.bases], hooks)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith(_MODELS):
            module = str(node.module).removeprefix(_MODELS)
            imported.update({a.asname or a.name: (module, a.name) for a in node.names})
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "EntryClass":
            entries = [name.id for name in ast.walk(node.value) if isinstance(name, ast.Name)]
    return _File(classes, imported, entries, bool(_READS_LAST_LAYER.search(source.decode())))


def _config_keys(tree: ast.AST) -> Iterator[str]:
    """Keys at the top level of the config, and in the sections inside it."""
    methods = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        match node:
            case (
                ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(key), *_])
                | ast.Call(
                    func=ast.Name("getattr" | "hasattr" | "_cfg_get"),
                    args=[owner, ast.Constant(key), *_],
                )
                | ast.Attribute(value=owner, attr=key, ctx=ast.Load())
            ) if node not in methods:
                text = ast.unparse(owner)
                if _CONFIG.search(text) and not _PARSED_CONFIG.search(text):
                    yield str(key)


def _weight_names(tree: ast.AST) -> Iterator[str]:
    """The parts that a model builds, and the names that its loader mentions."""
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Attribute(ast.Name("self"), name)], ast.Call(maker)):
                if re.search(r"(^|\.)[A-Z]|_cls$", ast.unparse(maker)):
                    yield name
            case ast.FunctionDef(name="load_weights"):
                texts = (n.value for n in ast.walk(node) if isinstance(n, ast.Constant))
                names = (text.strip(".") for text in texts if isinstance(text, str))
                yield from (name for name in names if re.fullmatch(r"[a-z][\w.]{2,}", name))


def turns_of(having: set[str]) -> list[str]:
    turns, was_set = [], False
    for version in catalogue.versions():
        if (version in having) != was_set:
            turns.append(version)
            was_set = not was_set
    return turns


if __name__ == "__main__":
    update(sys.argv[1:] or catalogue.versions())
