"""Reads users' text files and YAML, within limits."""

from __future__ import annotations

import json
import os
import re
import stat
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from yaml import Node

MAX_BYTES = 5_000_000
MAX_YAML_DEPTH = 50
MAX_YAML_ALIASES = 100
MAX_YAML_NODES = 100_000  # with every alias expanded
_BYTE_ORDER_MARK = "\ufeff"


class UnreadableError(Exception):
    """A file cannot be read or parsed. The message gives the cause and the remedy."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


class Text(NamedTuple):
    """Decoded text, with what is needed to write it back byte for byte."""

    content: str
    mark: str

    def encode(self, content: str) -> bytes:
        return (self.mark + content).encode("utf-8", "surrogateescape")


def read_bytes(path: str) -> bytes:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableError("it is not a regular file")
        if status.st_size > MAX_BYTES:
            raise UnreadableError(f"it is over the limit of {MAX_BYTES // 10**6} MB; split it")
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from None


def decode(data: bytes) -> Text:
    """Bytes that are not UTF-8 survive as surrogates."""
    if b"\0" in data:
        raise UnreadableError("it has zero bytes, as UTF-16 and binary files do; save it as UTF-8")
    text = data.decode("utf-8", "surrogateescape")
    mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    return Text(text.removeprefix(mark), mark)


def read_text(path: str) -> str:
    """For a file whose values are used, so that every byte must be UTF-8."""
    text = decode(read_bytes(path)).content
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise UnreadableError("it is not valid UTF-8; save it as UTF-8", line) from None
    return text


def json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause, line = getattr(error, "msg", "it is nested too deeply"), getattr(error, "lineno", 1)
        raise UnreadableError(f"it is not valid JSON: {cause}", line) from None


def yaml_documents(text: str) -> list[Node]:
    """The root node of each document. Positions index `text`."""
    import yaml

    text = _without_tabs(text).encode("utf-8", "replace").decode()
    try:
        _check_limits(text)
        return list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        cause = getattr(error, "problem", None) or getattr(error, "reason", "bad syntax")
        raise UnreadableError(f"it is not valid YAML: {cause}", line) from None


def yaml_value(node: Node) -> Any:
    import yaml

    try:
        return yaml.SafeLoader("").construct_document(node)
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        cause = getattr(error, "problem", None) or "a value does not fit its type"
        raise UnreadableError(f"it is not valid YAML: {cause}", node.start_mark.line + 1) from None


def _without_tabs(text: str) -> str:
    """PyYAML trips over tabs that YAML allows, after a colon or at the end of a line."""
    if "\t" not in text:
        return text
    import re

    gaps = re.compile(r"^[ \t]+|(?<=[:,-])[ \t]+|[ \t]+(?=\r?$|#)", re.MULTILINE)
    return gaps.sub(lambda gap: " " * len(gap[0]), text)


def _check_limits(text: str) -> None:
    import yaml

    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    nodes = aliases = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = nodes - start
        elif isinstance(event, yaml.AliasEvent):
            aliases += 1
            within_itself = any(anchor == event.anchor for anchor, _ in opened)
            nodes += MAX_YAML_NODES if within_itself else sizes.get(event.anchor, 0)
        nodes += 1
        if len(opened) > MAX_YAML_DEPTH or aliases > MAX_YAML_ALIASES or nodes > MAX_YAML_NODES:
            raise UnreadableError(
                f"it is over the limits for YAML ({MAX_YAML_DEPTH} levels of nesting, "
                f"{MAX_YAML_ALIASES} aliases, {MAX_YAML_NODES} values); flatten or split it",
                event.start_mark.line + 1 if event.start_mark else 1,
            )


def safetensors_header(path: str | os.PathLike[str]) -> tuple[Any, int]:
    """Its entries by name, and how many bytes follow it. Raises ValueError if it is not JSON."""
    size = os.path.getsize(path)
    with open(path, "rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        return json.loads(stream.read(min(length, size))), size - 8 - length


def is_hub_name(text: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", text))
