"""What a release changed that needs a decision."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sglang_compat._options.rules import RULES
from sglang_compat._options.rules.options import FLAGS_WITHOUT_OPTION
from sglang_compat._options.rules.single_value import SingleValue
from sglang_compat._options.rules.spellings import Choice
from sglang_compat._releases import changes as dated
from sglang_compat._releases import drafts, fields
from sglang_compat._releases.catalogue.records import OLD_PREFIX, implied_field, implied_flag
from sglang_compat._releases.symbols.records import Binding

from .catalogue_tables import Tables

# Where SGLang keeps its own notes on what it renamed or removed.
_UPSTREAM_TABLES = {
    "server_args.py": ("RENAMED_KWARGS", "REMOVED_FLAGS"),
    "arg_groups/choices.py": ("REMOVED_CHOICES",),
    "environ.py": ("REMOVED_ENVS",),
}
# Thousands of names come and go. Those that this many of its modules import are worth a look.
_WIDELY_IMPORTED = 10
Item = tuple[str, bool]  # a name, and whether the rules have a verdict on it


def _working_flags(tables: Tables) -> dict[str, str]:
    return {
        flag: record.get("field", implied_field(flag))
        for flag, record in tables["flags"].items()
        if record.get("use") in (None, "deprecated")
    }


def removed_options(old: Tables, new: Tables) -> list[Item]:
    return [(name, name in RULES) for name in sorted(old["fields"].keys() - new["fields"].keys())]


def removed_flags(old: Tables, new: Tables) -> list[Item]:
    """A flag is covered if it is read as an option that is still there or has a rule."""
    before, after = _working_flags(old), _working_flags(new)
    return [
        (flag, flag in FLAGS_WITHOUT_OPTION or field in RULES or field in new["fields"])
        for flag, field in sorted(before.items())
        if flag not in after
    ]


def removed_choices(old: Tables, new: Tables) -> list[Item]:
    listing = {key.partition("=")[0] for key in new["choices"]}
    gone = sorted(old["choices"].keys() - new["choices"].keys())
    return [(key, _has_verdict(*key.split("=", 1))) for key in gone if key.split("=")[0] in listing]


def _has_verdict(field: str, value: str) -> bool:
    rule = RULES.get(field)
    if not isinstance(rule, SingleValue):
        return rule is not None and value in rule.former_values
    choice = rule.spellings[field]
    return isinstance(choice, Choice) and (value in choice.successors or value in choice.removed)


def removed_variables(old: Tables, new: Tables) -> list[Item]:
    def read(tables: Tables) -> set[str]:
        return {name for name, record in tables["variables"].items() if "read" in record}

    rejected = {name for name, record in new["variables"].items() if "rejected" in record}
    newly = {name for name in rejected if "rejected" not in old["variables"].get(name, {})}
    gone = (read(old) - read(new)) | (newly - {OLD_PREFIX})
    return [(name, name in RULES) for name in sorted(gone)]


def lost_symbols(old: Tables, new: Tables) -> list[str]:
    """Widely used definitions that neither stayed nor moved, so may have been renamed."""
    importers = Counter(
        Binding.parse(text).origin(name)
        for names in old["symbols"].values()
        for name, text in names.items()
        if text.startswith("from sglang.srt.")
    )
    return sorted(
        f"{place.path}: {count} modules imported it"
        for place, count in importers.items()
        if place
        and count >= _WIDELY_IMPORTED
        and place.name not in new["symbols"].get(place.module, {})
        and place.name not in new["moves"].get(place.module, {})
    )


def _changed(old: Tables, new: Tables, table: str, key: str, either: bool) -> Iterator[str]:
    names = (
        old[table].keys() | new[table].keys() if either else old[table].keys() & new[table].keys()
    )
    for name in sorted(names):
        before, after = (side[table].get(name, {}).get(key, "(none)") for side in (old, new))
        if before != after:
            yield f"{name}: {before!r} -> {after!r}"


def upstream_notes(root: Path) -> dict[str, str]:
    """Names, and `field=value` pairs, with what the wheel's own tables say of each."""
    notes: dict[str, str] = {}
    for file, tables in _UPSTREAM_TABLES.items():
        path = root / "sglang" / "srt" / file
        body = ast.parse(path.read_bytes()).body if path.exists() else []
        assigned = {
            ast.unparse(
                node.targets[0] if isinstance(node, ast.Assign) else node.target
            ): node.value
            for node in body
            if isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value
        }
        for table in assigned.keys() & tables:
            for name, note in _literal(assigned[table], assigned).items():
                nested = note.items() if isinstance(note, dict) else ()
                notes.update({f"{name}={value}": text for value, text in nested} or {name: note})
    return notes


def _literal(node: ast.expr, assigned: dict[str, ast.expr]) -> Any:
    if isinstance(node, ast.Name) and node.id in assigned:
        return _literal(assigned[node.id], assigned)
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {_literal(key, assigned): _literal(value, assigned) for key, value in pairs if key}
    return node.value if isinstance(node, ast.Constant) else ast.unparse(node)


def _proposal(name: str, new: Tables, notes: dict[str, str]) -> str:
    alias = new["flags"].get(implied_flag(name), {})
    note = notes.get(name) or notes.get(implied_flag(name)) or ""
    successor = alias.get("field") or note.removeprefix("use ")
    if "=" in name and note.isidentifier():
        field, value = name.split("=", 1)
        return f'proposed: Choice("{field}", {{"{value}": "{note}"}})'
    if isinstance(alias.get("const"), str):
        return f'proposed: SingleValue("{successor}", Switch("{name}", "{alias["const"]}"))'
    if successor in new["fields"] or successor in new["variables"]:
        return f'proposed: SingleValue("{successor}", "{name}")'
    return f"SGLang says: {note}" if note else ""


def review(old: Tables, new: Tables, notes: dict[str, str]) -> tuple[str, int]:
    """The report, and how many options, flags and choices have no verdict."""
    lines, undecided = [], 0
    for title, find in (
        ("Removed options", removed_options),
        ("Removed flags", removed_flags),
        ("Removed choices", removed_choices),
        ("Variables no longer read", removed_variables),
    ):
        items = find(old, new)
        lines.append(f"\n{title} ({len(items)})")
        for name, decided in items:
            # A variable without a rule is passed on as it is, so it blocks nothing.
            optional = find is removed_variables
            if decided:
                state = "has a verdict"
            elif optional:
                state = "no rule"
            else:
                state = "NEEDS A VERDICT"
                undecided += 1
            lines.append(
                "; ".join(filter(None, (f"  {name}: {state}", _proposal(name, new, notes))))
            )
    for title, changes in (
        ("Changed defaults", list(_changed(old, new, "fields", "default", either=False))),
        ("Changed types", list(_changed(old, new, "fields", "type", either=False))),
        ("Changed internals", list(_changed(old, new, "internals", "needs", either=True))),
        ("Symbols that are gone, or renamed", lost_symbols(old, new)),
    ):
        lines += [f"\n{title} ({len(changes)})", *(f"  {change}" for change in changes)]
    return "\n".join(lines), undecided


def assumed_changes() -> list[str]:
    """The dated changes that a new release inherits without any evidence."""
    rows = [
        (name, row)
        for module in (dated, drafts)
        for name, row in vars(module).items()
        if isinstance(row, dated.DatedChange)
    ]
    for fault in drafts.TARGET_FAULTS:
        name = f"{', '.join(fault.architectures)} with {', '.join(fault.algorithms)}"
        rows.append((name, fault.change))
    # The recorded replies are evidence for the other changes of fields.
    rows += fields.UPDATE_REACHES_DRAFT.items()
    rows += [("CALL_CHANGES", row) for row in fields.CALL_CHANGES]
    return [f"{name}: {row.what}" for name, row in rows if row.until is None]
