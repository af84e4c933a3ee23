"""`draft check`: whether stock releases would serve a draft as it was trained."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING

from .._base.redaction import printable
from .._releases import Release, get_release
from .common import RELEASE_HELP, Commands

if TYPE_CHECKING:
    from .._draft.reading import Draft, TargetFacts


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "check", help="say whether a stock release would serve a draft as it was trained"
    )
    command.add_argument("draft", metavar="DRAFT", help="a folder, a hub id, or a config's file")
    command.add_argument("--target", metavar="MODEL", help="also check that the draft fits it")
    command.add_argument(
        "--release",
        metavar="V",
        action="append",
        default=[],
        help=f"{RELEASE_HELP}; may be repeated",
    )
    command.add_argument("--fix", action="store_true", help="write what the config can mend")
    command.add_argument("--json", action="store_true", help="print the report as JSON")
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
    rows = [row for release in releases for row in _rows(draft, target, release)]
    if arguments.json:
        print(json.dumps({"problems": rows, "fixed": fixed, "notes": notes}, indent=2))
    else:
        _show(rows, fixed, notes, releases)
    return int(bool(rows))


def _rows(draft: Draft, target: TargetFacts | None, release: Release) -> list[dict[str, object]]:
    from .._draft.check import assess, problems_of

    mendable = [mend.problem() for mend in assess(draft, target, release).mends]
    return [
        {"release": str(release.version), **problem._asdict(), "fixable": problem in mendable}
        for problem in problems_of(draft, target, release)
    ]


def _show(
    rows: list[dict[str, object]], fixed: list[str], notes: list[str], releases: list[Release]
) -> None:
    lines = [f"fixed: {fault}" for fault in fixed]
    for release in releases:
        own = [row for row in rows if row["release"] == str(release.version)]
        verdict = "does not serve" if own else "serves"
        lines.append(f"Stock {release} {verdict} the draft as it was trained.")
        lines += [
            f"  - {row['message']}{' [--fix mends it]' * bool(row['fixable'])}" for row in own
        ]
    for line in (*lines, *(f"note: {note}" for note in notes)):
        print(printable(line))
