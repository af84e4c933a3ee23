"""`--fix`: writes mended keys into a draft's config, and leaves the rest of its text alone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._base.errors import refusal
from .._base.files import UnreadableError
from .._base.replacing import replace_file
from .._releases import Release
from .check import assess
from .files import Config, ConfigFile
from .mends import applied
from .reading import Draft, TargetFacts, draft_of

_BEFORE_KEY = re.compile(r'\s*[{,]\s*(?=")')
_BEFORE_VALUE = re.compile(r"\s*:\s*")


def fix(draft: Draft, target: TargetFacts | None, releases: Sequence[Release]) -> list[str]:
    """Returns the faults that it has mended, for all of the releases at once."""
    mends = [mend for release in releases for mend in assess(draft, target, release).mends]
    if not mends or draft.file is None:
        return []
    config = applied(draft.written, mends)
    mended = draft_of(config, draft.stored)
    for mend in (mend for release in releases for mend in assess(mended, target, release).mends):
        message = (
            f"Nothing was changed: these releases need different values of {mend.name}. Fix a "
            "copy of the draft for each, or start it with sglang-compat."
        )
        raise refusal("conflict", mend.name, message)
    _write(draft.file, config)
    return list(dict.fromkeys(mend.fault for mend in mends))


def _write(file: ConfigFile, config: Config) -> None:
    if Path(file.path).parent.parent.name == "snapshots":  # the file is shared with other revisions
        message = (
            f"{file.path} is in the hub's cache. Download the draft to a folder of your own, and "
            "fix that."
        )
        raise refusal("invalid", "draft", message)
    text = _with_values(file.text.content, config)
    old = file.text.encode(file.text.content)
    try:
        replace_file(file.path, old, text.encode("utf-8", "surrogateescape"))
    except UnreadableError as error:
        message = f"{file.path} was not changed: {error}. Fix a copy that you can write to."
        raise refusal("invalid", "draft", message) from None


def _with_values(text: str, config: Config) -> str:
    """`config` has every key that the text has."""
    old, members = json.loads(text), list(_members(text))
    gap = text[text.index("{") + 1 : text.index('"')]  # the line end and indent before a key

    def spelled(value: object) -> str:
        indent = gap.rpartition("\n")[2] if "\n" in gap else None
        return json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", gap)

    end = members[-1][2]
    added = (f",{gap or ' '}{spelled(k)}: {spelled(v)}" for k, v in config.items() if k not in old)
    text = text[:end] + "".join(added) + text[end:]
    for key, start, end in reversed(members):
        if json.dumps(config[key]) != json.dumps(old[key]):
            text = text[:start] + spelled(config[key]) + text[end:]
    return text


def _members(text: str) -> Iterator[tuple[str, int, int]]:
    """Each top-level key, and where its value starts and ends."""
    decoder, end = json.JSONDecoder(), 0
    while before := _BEFORE_KEY.match(text, end):
        key, end = decoder.raw_decode(text, before.end())
        start = next(_BEFORE_VALUE.finditer(text, end)).end()
        _, end = decoder.raw_decode(text, start)
        yield key, start, end
