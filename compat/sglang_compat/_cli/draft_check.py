"""`draft check`: whether stock releases would serve a draft as it was trained."""

from __future__ import annotations

import argparse
import json
from typing import Any

from .._base.redaction import printable
from .._releases import Release, get_release
from .common import RELEASE_HELP, Commands


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "check",
        help="say whether a stock release would serve a draft as it was trained",
        epilog="The exit status is 1 if a problem remains, and 2 for input that cannot be read.",
    )
    command.add_argument("draft", metavar="DRAFT", help="a folder, a hub id, or a config's file")
    command.add_argument(
        "--target",
        metavar="MODEL",
        help="also check the width, the vocabulary, the context and the layers against this model",
    )
    command.add_argument(
        "--release",
        metavar="V",
        action="append",
        default=[],
        help=f"{RELEASE_HELP}; may be repeated",
    )
    command.add_argument(
        "--fix", action="store_true", help="mend config.json for all named releases at once"
    )
    command.add_argument(
        "--json",
        action="store_true",
        help="print problems (with release, kind, names, message and fixable), fixed and notes",
    )
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from .._draft import check, fixing
    from .._draft.reading import read_draft, read_target

    releases = [get_release(version) for version in dict.fromkeys(arguments.release or [None])]
    draft = read_draft(arguments.draft)
    target = None if arguments.target is None else read_target(arguments.target)
    fixed = fixing.fix(draft, target, releases) if arguments.fix else []
    if fixed:
        draft = read_draft(arguments.draft)
    notes = list(check.unchecked(draft))
    if draft.layers is None and draft.takes_states:
        notes.append("The config names no layers. If training chose its own, add their ids.")
    if target is None:
        notes.append("Without --target, it was not checked that the draft fits its target.")
    rows = []
    for release in releases:
        found = check.assess(draft, target, release)
        for problem in found.problems(release):
            row = {"release": str(release.version), **problem._asdict()}
            rows.append({**row, "fixable": problem in found.mendable})
    if arguments.json:
        print(json.dumps({"problems": rows, "fixed": fixed, "notes": notes}, indent=2))
    else:
        _show(rows, fixed, notes, releases)
    return int(bool(rows))


def _show(
    rows: list[dict[str, Any]], fixed: list[str], notes: list[str], releases: list[Release]
) -> None:
    lines = [f"fixed: {fault}" for fault in fixed]
    for release in releases:
        own = [row for row in rows if row["release"] == str(release.version)]
        verdict = "does not serve" if own else "serves"
        lines.append(f"Stock {release} {verdict} the draft as it was trained.")
        lines += [f"  - {row['message']}{' [--fix mends it]' * row['fixable']}" for row in own]
    for line in (*lines, *(f"note: {note}" for note in notes)):
        print(printable(line))
