"""A row's conversation, as chat templates take it. OpenAI's and ShareGPT's forms both work."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..._base.errors import CompatError
from .turns import Message

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation"), "tool"),
}


def messages_of(row: Mapping[str, Any], column: str) -> list[Message]:
    given = parsed(row[column], column)
    if not isinstance(given, list) or not given:
        raise CompatError(f"{column} must be a list of one or more messages.")
    messages = [_message(item, f"Message {number}") for number, item in enumerate(given, 1)]
    if row.get("system") and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": _text(row["system"], "system")})
    return messages


def parsed(value: Any, name: str) -> Any:
    """Tables often keep a nested value as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise CompatError(f"{name} is text, and is not valid JSON.") from None


def as_function(given: Any) -> Any:
    """A tool or a call in OpenAI's form, which a server gives the template. ShareGPT's are bare."""
    is_bare = isinstance(given, dict) and "name" in given and "function" not in given
    return {"type": "function", "function": given} if is_bare else given


def _message(given: object, name: str) -> Message:
    if not isinstance(given, dict):
        raise CompatError(f"{name} must be an object with role and content.")
    # A table fills in None for the keys that only other messages have.
    message = {key: value for key, value in given.items() if value is not None}
    written = message.get("role", message.pop("from", None))
    role = str(written).strip().lower()
    if role not in _ROLES:
        raise CompatError(f"{name} has the role {written!r:.50}. Use one of {', '.join(_ROLES)}.")
    content = message.get("content", message.pop("value", None))
    calls = parsed(message.pop("tool_calls", None) or [], "tool_calls")
    if role == "function_call":  # ShareGPT has the call as the message's text
        calls, content = parsed(content, f"The call in {name.lower()}") or [None], ""
    if calls:
        message["tool_calls"] = _tool_calls(calls, name)
    content = "" if content is None and calls else content
    return {**message, "role": _ROLES[role], "content": _text(content, name)}


def _text(content: object, name: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise CompatError(f"{name} has no text. Give its content as a string.")
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise CompatError(f"{name} has a part that is not text. Only text is supported.")
    return " ".join(part["text"] for part in content)  # as SGLang joins them


def _tool_calls(calls: Any, name: str) -> list[dict[str, Any]]:
    checked = []
    for call in map(as_function, calls if isinstance(calls, list) else [calls]):
        function = call.get("function") if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise CompatError(f"Each tool call of {name.lower()} needs a function with a name.")
        arguments = parsed(function.get("arguments") or {}, "A tool call's arguments")
        checked.append({**call, "function": {**function, "arguments": arguments}})
    return checked
