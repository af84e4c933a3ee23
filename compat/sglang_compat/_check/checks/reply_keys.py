"""Keys of `meta_info` that a release does not send."""

from __future__ import annotations

from collections.abc import Iterator

from ..facts import Program, Quoted
from ..findings import Diagnostic
from ..project import Target
from ..readers.vocabulary import REPLY_KEYS
from ..registry import check


@check("reply-key", on=Program)
def check_reply_keys(program: Program, target: Target) -> Iterator[Diagnostic]:
    """Nothing if the program tries the release's own name too."""
    names = {each.name for each in program.all(Quoted)}
    for name, position, branch in program.all(Quoted):
        sent = [key.name for key in REPLY_KEYS.get(name, ()) if target.release.has(key.sent)]
        if name in REPLY_KEYS and names.isdisjoint(sent):
            message = (
                f"A reply of {target.release} has no {name} in its meta_info, so reading it gives "
                "the default or raises KeyError. sglang_compat.connect gives every release's names."
            )
            heir = next(iter(sent), None)
            yield Diagnostic(position, "warning", "field", message, heir, branch=branch)
