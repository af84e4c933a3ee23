"""Where the assistant's turns are, in the text that any chat template makes.

A turn starts where the generation prompt for it ends, and ends where the conversation up to it
ends. Templates rewrite earlier turns, so such a shorter text need not be a prefix of the whole.
Each message therefore gets a unique mark, and the two texts are compared from the last mark on.
Nothing searches for a message's text or for a template's markers, which may both repeat.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from ..._base.errors import CompatError

Message: TypeAlias = dict[str, Any]
Render: TypeAlias = Callable[[list[Message], bool], str]  # with the generation prompt, or without

_TELLING = 20  # characters of a message, which a template's own text will not have
_KEY = uuid.uuid4().hex[:16]
_MARK = re.compile(rf"m{_KEY}n\d+[ct]")
# A marker such as <think> is one piece, so that it never matches the start of a message's <b>.
_PIECE = re.compile(r"<[^<>\s]*>|\w+|.", re.DOTALL)


def assistant_spans(messages: list[Message], text: str, render: Render) -> Iterator[range]:
    """Each turn's characters in `text`, after its header and with its end marker."""
    marked, whole = _with_marks(messages, text, render)
    places: dict[str, int] = {}
    removed = 0
    for match in _MARK.finditer(whole):
        removed += len(match[0])
        places.setdefault(match[0], match.end() - removed)

    def end_of(part: str) -> tuple[int, str]:
        """How far into `text` this shorter text leads, and what is left of it there."""
        start, rest, seen = 0, part, set()
        for match in _MARK.finditer(part):
            if match[0] in places and match[0] not in seen:
                seen.add(match[0])
                start, rest = places[match[0]], part[match.end() :]
        rest = _MARK.sub("", rest)
        shared = _shared_length(rest, text, start)
        return start + shared, rest[shared:]

    always_prompts = render(messages, True) == text
    for index, message in enumerate(messages):
        if message["role"] != "assistant" or message.get("weight") == 0:
            continue
        if index:
            prompt = render(marked[:index], True)
        else:  # there is no prompt for a greeting, so see where another greeting would differ
            prompt = render([{**message, "content": _KEY}, *messages[1:]], False).partition(_KEY)[0]
        start, rest = end_of(prompt)
        answered = render(marked[: index + 1], False)
        if always_prompts:
            answered = _without_next_header(answered, prompt)
        end = end_of(answered)[0]
        last_words = messages[index - 1]["content"].strip()[-_TELLING:] if index else ""
        is_lost = len(last_words) == _TELLING and last_words in rest
        mark = _mark(index, "t" if message.get("tool_calls") else "c")
        is_dropped = marked[index] is not message and mark not in places
        if is_lost or is_dropped or end < start:
            what = "'s tool call" if message.get("tool_calls") else ""
            raise CompatError(
                f"Message {index + 1}{what} cannot be found in what the chat template makes of it. "
                "Use another template, or give input_ids and loss_mask."
            )
        yield range(start, end)


def _with_marks(messages: list[Message], text: str, render: Render) -> tuple[list[Message], str]:
    """Only marks that change nothing else: a template may look at how a message ends."""
    marked = [_marked(message, index) for index, message in enumerate(messages)]
    whole = render(marked, False)
    if _MARK.sub("", whole) == text:
        return marked, whole
    kept, whole = list(messages), text
    for index, message in enumerate(marked):
        tried = render([*kept[:index], message, *kept[index + 1 :]], False)
        if _MARK.sub("", tried) == text:
            kept[index], whole = message, tried
    return kept, whole


def _marked(message: Message, index: int) -> Message:
    marked = dict(message)
    words = message["content"].rstrip()  # templates strip it
    if words or not message.get("tool_calls"):
        marked["content"] = words + _mark(index, "c") + message["content"][len(words) :]
    if message.get("tool_calls"):
        *calls, last = message["tool_calls"]
        function = {**last["function"], "name": last["function"]["name"] + _mark(index, "t")}
        marked["tool_calls"] = [*calls, {**last, "function": function}]
    return marked


def _mark(index: int, kind: str) -> str:
    return f"m{_KEY}n{index}{kind}"


def _without_next_header(answered: str, prompt: str) -> str:
    """Both end with the marker that ends a turn, and then with the assistant's header."""
    shared = answered[len(answered) - _shared_length(prompt[::-1], answered[::-1], 0) :]
    header = re.sub(r"^.*?<[^<>\s]*>\s*|.*", "", shared, count=1, flags=re.DOTALL)
    return answered.removesuffix(header)


def _shared_length(part: str, text: str, start: int) -> int:
    if text.startswith(part, start):
        return len(part)
    pieces = _PIECE.finditer(part)
    return next(p.start() for p in pieces if not text.startswith(p[0], start + p.start()))
