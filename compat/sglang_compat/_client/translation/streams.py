"""Makes a stream's chunks hold all so far, or only the new part, as `written_for` did."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._releases import Release, changes
from ..._releases.fields import STREAM_CAN_SEND_NEW_LOGPROBS
from ..chunks import ONE_FOR_EACH_TOKEN


class Reshaper:
    """For one stream. It takes the keys that hold only the new part, and those that should."""

    def __init__(self, sent_as_new: set[str], wanted_as_new: set[str]) -> None:
        self._sent_as_new, self.changed = sent_as_new, sent_as_new ^ wanted_as_new
        self._so_far: dict[tuple[int, str], Any] = {}

    def reshape(self, chunk: dict[str, Any]) -> None:
        meta = chunk["meta_info"]
        # The reply to an abort in the queue has no prompt_tokens, and is always whole.
        is_whole = not meta.get("prompt_tokens")
        for name in self.changed:
            holder = meta if name in ONE_FOR_EACH_TOKEN else chunk
            if (value := holder.get(name)) is None:
                continue
            place = (chunk.get("index", 0), name)
            if name not in self._sent_as_new:
                holder[name] = value[self._so_far.get(place, 0) :]
                self._so_far[place] = len(value)
            elif not is_whole:
                holder[name] = self._so_far[place] = self._so_far.get(place, value[:0]) + value


def only_new(release: Release, option: Callable[[str], Any]) -> set[str]:
    """The keys of which `release` would send only the new part, on a server with these options."""
    if not (option("incremental_streaming_output") or option("stream_output")):
        has_tokenizer = not option("skip_tokenizer_init")
        is_always_new = has_tokenizer and release.has(changes.STREAM_ALWAYS_SENDS_NEW_IDS)
        return {"output_ids"} if is_always_new else set()
    names = {"output_ids"}
    if release.has(changes.STREAM_CAN_SEND_NEW_TEXT):
        names.add("text")
    if release.has(STREAM_CAN_SEND_NEW_LOGPROBS):
        names.update(ONE_FOR_EACH_TOKEN)
    return names
