"""Signs, in a wheel's source, that an option kept its name and changed its meaning."""

from __future__ import annotations

import ast
import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from sglang_compat._releases.catalogue.records import implied_field


class Meaning(NamedTuple):
    help: str
    tests: frozenset[str]  # the numbers that SGLang compares the value with, such as "> 0"


_OPERATORS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}


def read_meanings(root: Path, options: Collection[str]) -> dict[str, Meaning]:
    srt = root / "sglang" / "srt"
    helps: dict[str, str] = {}
    tests: defaultdict[str, set[str]] = defaultdict(set)
    for path in [srt / "server_args.py", *sorted(srt.glob("arg_groups/**/*.py"))]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            for name, text in _help_texts(node):
                if name in options:
                    helps.setdefault(name, " ".join(text.split()))
            for name, test in _comparisons(node):
                tests[name].add(test)
    return {name: Meaning(helps.get(name, ""), frozenset(tests[name])) for name in options}


def _help_texts(node: ast.AST) -> Iterator[tuple[str, str]]:
    """From `add_argument` calls and, in later releases, from the fields' annotations."""
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument":
        flags = [_text(argument) for argument in node.args]
        for keyword in (keyword for keyword in node.keywords if keyword.arg == "help"):
            yield from ((implied_field(flag), _text(keyword.value)) for flag in flags)
    if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
        is_annotated = ast.unparse(node.annotation).startswith(("A[", "Annotated["))
        extras = getattr(getattr(node.annotation, "slice", None), "elts", [])[1:]
        for extra in extras if is_annotated else ():
            helps = [k.value for k in getattr(extra, "keywords", ()) if k.arg == "help"]
            for text in [extra] if isinstance(extra, ast.Constant) else helps:
                yield node.target.id, _text(text)


def _text(node: ast.AST) -> str:
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return " ".join(value for value in constants if isinstance(value, str))


def _comparisons(node: ast.AST) -> Iterator[tuple[str, str]]:
    if not isinstance(node, ast.Compare):
        return
    sides = [node.left, *node.comparators]
    for left, operator, right in zip(sides, node.ops, sides[1:], strict=False):
        symbol = _OPERATORS.get(type(operator))
        if symbol and isinstance(left, ast.Attribute) and (number := _number(right)):
            yield left.attr, f"{symbol} {number}"
        if symbol and isinstance(right, ast.Attribute) and (number := _number(left)):
            mirrored = symbol.translate(str.maketrans("<>", "><"))
            yield right.attr, f"{mirrored} {number}"


def _number(node: ast.expr) -> str | None:
    text = ast.unparse(node)
    return f"{float(text):g}" if re.fullmatch(r"-?\d+(\.\d+)?", text) else None


def changes(old: dict[str, Meaning], new: dict[str, Meaning]) -> list[str]:
    """Words or tests that were only added are not listed: they rarely change a meaning."""
    lines = []
    for name in sorted(old.keys() & new.keys()):
        before, after = old[name], new[name]
        if before.tests - after.tests and after.tests - before.tests:
            gone = ", ".join(sorted(before.tests - after.tests))
            added = ", ".join(sorted(after.tests - before.tests))
            lines.append(f"{name}: was tested for {gone}; now for {added}")
        if before.help and after.help and _takes_words_back(before.help, after.help):
            lines.append(f"{name}: {before.help!r} -> {after.help!r}")
    return lines


def _takes_words_back(before: str, after: str) -> bool:
    old, new = (re.findall(r"\w+", text.lower()) for text in (before, after))
    edits = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return any(kind in ("replace", "delete") for kind, *_ in edits)
