"""One row of a data set, as token ids and a loss mask."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from ..._base.errors import CompatError
from .messages import as_function, messages_of, parsed
from .turns import Message, Render, assistant_spans

_CHATS = ("messages", "conversations", "conversation")
_KINDS = ("input_ids", *_CHATS, "text")  # of a row that has several, the first counts
_LOSS_MASKS = ("loss_mask", "completion_mask", "assistant_masks")  # the last two are TRL's
_OF_A_CHAT = ("system", "tools", "chat_template_kwargs")
COLUMNS = (*_KINDS, *_LOSS_MASKS, "labels", "attention_mask", *_OF_A_CHAT)
_NO_LABEL = -100


class Tokenizer(Protocol):
    """One of Transformers."""

    @property
    def is_fast(self) -> bool: ...
    @property
    def bos_token(self) -> str | None: ...
    @property
    def added_tokens_decoder(self) -> Mapping[int, Any]: ...
    def __hash__(self) -> int: ...
    def __call__(self, text: str, **options: Any) -> Mapping[str, Any]: ...
    def apply_chat_template(self, conversation: list[Message], **options: Any) -> Any: ...


class Tokens(NamedTuple):
    input_ids: list[int]
    loss_mask: list[int]


def tokenize_row(
    row: Mapping[str, Any], tokenizer: Tokenizer, *, as_prompt: bool = False
) -> Tokens:
    """The pair `input_ids` and `loss_mask`, as the capture command makes them. A bad row raises.

    The row has `messages`, `conversations` (ShareGPT), `text`, or `input_ids` with an optional
    `loss_mask` or `labels`. With `as_prompt`, a conversation loses its last answer and gains the
    generation prompt, and its mask is all 0.
    """
    kind = kind_of(row)
    if kind == "input_ids":
        return _given_tokens(row)
    if kind == "text":
        text = row["text"]
        if not isinstance(text, str) or not text.strip():
            raise CompatError("text must be a string, and not empty.")
        has_bos = bool(tokenizer.bos_token and text.startswith(tokenizer.bos_token))
        ids = _encoded(tokenizer, text, add_special_tokens=not has_bos)["input_ids"]
        return Tokens(ids, [1] * len(ids))
    messages, render = messages_of(row, kind), _renderer(row, tokenizer)
    return (_prompt if as_prompt else _conversation)(messages, render, tokenizer)


def kind_of(row: object) -> str:
    if not isinstance(row, Mapping):
        raise CompatError(f"It must be an object with one of {', '.join(_KINDS)}.")
    for kind in _KINDS:
        if row.get(kind) is not None:
            return kind
    found = ", ".join(str(name) for name in row if row[name] is not None)[:200] or "nothing"
    raise CompatError(f"It needs one of {', '.join(_KINDS)}, and has {found}.")


def _given_tokens(row: Mapping[str, Any]) -> Tokens:
    ids = row["input_ids"]
    if not isinstance(ids, list) or set(map(type, ids)) != {int}:
        raise CompatError("input_ids must be a list of one or more integers.")
    masks = [_mask(row, name, len(ids)) for name in _LOSS_MASKS]
    if row.get("loss_mask") is None and isinstance(row.get("labels"), list):
        masks.append(_labelled(row["labels"], ids))
    loss, attention = list(map(min, *masks)), _mask(row, "attention_mask", len(ids))
    start = attention.index(1) if 1 in attention else 0
    unpadded = slice(start, start + attention.count(1))
    if 1 not in attention or 0 in attention[unpadded]:
        raise CompatError("attention_mask must be one run of 1s. Pad on the left or right only.")
    return Tokens(ids[unpadded], list(map(int, loss[unpadded])))


def _mask(row: Mapping[str, Any], name: str, length: int) -> list[int]:
    mask = [1] * length if row.get(name) is None else row[name]
    if not isinstance(mask, list) or not length == len(mask) == mask.count(0) + mask.count(1):
        raise CompatError(f"{name} must have a 0 or a 1 for each of the {length} input_ids.")
    return mask


def _labelled(labels: list[object], ids: list[int]) -> list[int]:
    pairs = zip(labels, ids, strict=False)
    if len(labels) != len(ids) or any(label not in (token, _NO_LABEL) for label, token in pairs):
        raise CompatError(
            f"Each of labels must be its token or {_NO_LABEL}, not shifted. Or give a loss_mask."
        )
    return [int(label != _NO_LABEL) for label in labels]


def _renderer(row: Mapping[str, Any], tokenizer: Tokenizer) -> Render:
    tools = parsed(row.get("tools") or [], "tools") or None
    if isinstance(tools, list):
        tools = list(map(as_function, tools))
    variables = parsed(row.get("chat_template_kwargs") or {}, "chat_template_kwargs")

    def render(messages: list[Message], as_prompt: bool) -> str:
        try:
            text: str = tokenizer.apply_chat_template(
                messages,
                tools=tools,
                tokenize=False,
                add_generation_prompt=as_prompt,
                **{name: value for name, value in variables.items() if value is not None},
            )
        except ImportError:
            raise
        except Exception as error:  # a template is a program, and may raise anything
            raise CompatError(f"The chat template refuses it: {error}") from None
        return text

    return render


def _prompt(messages: list[Message], render: Render, tokenizer: Tokenizer) -> Tokens:
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages:
        raise CompatError("It has no message to answer.")
    ids = _encoded(tokenizer, render(messages, True))["input_ids"]
    return Tokens(ids, [0] * len(ids))


def _conversation(messages: list[Message], render: Render, tokenizer: Tokenizer) -> Tokens:
    if all(message["role"] != "assistant" for message in messages):
        raise CompatError("It has no turn of the assistant. Add one, or let the model generate it.")
    text = render(messages, False)
    ids, tokens_in = _tokens_and_places(text, tokenizer)
    special = _special_ids(tokenizer)
    mask = [0] * len(ids)
    for span in assistant_spans(messages, text, render):
        start, end = tokens_in(span)
        # Some models end a turn with the next one's header, or with a marker that is rewritten.
        words_end = tokens_in(range(span.start, len(text[: span.stop].rstrip())))[1]
        is_closed = words_end > start and ids[words_end - 1] in special
        if not is_closed and end < len(ids) and ids[end] in special:
            end += 1
        mask[start:end] = [1] * (end - start)
    return Tokens(ids, mask)


@lru_cache(maxsize=1)  # some tokenizers have thousands
def _special_ids(tokenizer: Tokenizer) -> set[int]:
    return {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}


def _tokens_and_places(
    text: str, tokenizer: Tokenizer
) -> tuple[list[int], Callable[[range], tuple[int, int]]]:
    """The ids, and a function from a span of characters to the tokens that overlap it."""
    if tokenizer.is_fast:
        encoded = _encoded(tokenizer, text, return_offsets_mapping=True)
        starts = [start for start, _ in encoded["offset_mapping"]]
        ends = [end for _, end in encoded["offset_mapping"]]
        return encoded["input_ids"], lambda span: (
            bisect_right(ends, span.start),
            bisect_left(starts, span.stop),
        )
    ids = _encoded(tokenizer, text)["input_ids"]

    def tokens_in(span: range) -> tuple[int, int]:
        before = _encoded(tokenizer, text[: span.start])["input_ids"]
        shared = (n for n, (a, b) in enumerate(zip(before, ids, strict=False)) if a != b)
        end = len(_encoded(tokenizer, text[: span.stop])["input_ids"])
        return next(shared, len(before)), min(end, len(ids))

    return ids, tokens_in


def _encoded(tokenizer: Tokenizer, text: str, **options: bool) -> Mapping[str, Any]:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise CompatError("It has text that is not valid UTF-8. Save it as UTF-8.") from None
    return tokenizer(text, **{"add_special_tokens": False, "verbose": False, **options})
