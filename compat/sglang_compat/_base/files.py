"""Reads users' text files and YAML, within limits."""

from __future__ import annotations

import codecs
import json
import os
import stat
from typing import Any, NamedTuple

MAX_BYTES = 5_000_000
MAX_YAML_DEPTH = 50
MAX_YAML_ALIASES = 100
MAX_YAML_NODES = 100_000  # with every alias expanded

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


class UnreadableError(Exception):
    """A file cannot be read or parsed. The message gives the cause and the remedy."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


class MissingYamlError(UnreadableError):
    """PyYAML is not installed."""


class Text(NamedTuple):
    """Decoded text, with what is needed to write it back byte for byte."""

    content: str
    mark: bytes
    encoding: str

    def encode(self, content: str) -> bytes:
        return self.mark + content.encode(self.encoding, "surrogateescape")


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


def decode(data: bytes) -> Text | None:
    """None for a binary file. Bytes that are not UTF-8 survive as surrogates."""
    mark, encoding = next((pair for pair in _MARKS if data.startswith(pair[0])), (b"", "utf-8"))
    if not mark and b"\0" in data:
        # UTF-16 without a mark shows as a zero in every other byte.
        even, odd = (data[start:200:2].count(0) / len(data[:200]) for start in (0, 1))
        if max(even, odd) < 0.4 or min(even, odd) > 0:
            return None
        encoding = "utf-16-le" if odd else "utf-16-be"
    try:
        errors = "surrogateescape" if encoding == "utf-8" else "strict"
        return Text(data[len(mark) :].decode(encoding, errors), mark, encoding)
    except UnicodeDecodeError:
        raise UnreadableError(f"it is not valid {encoding}; save it as UTF-8") from None


def json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        cause, line = getattr(error, "msg", "it is nested too deeply"), getattr(error, "lineno", 1)
        raise UnreadableError(f"it is not valid JSON: {cause}", line) from None


def yaml_module() -> Any:
    try:
        import yaml
    except ImportError:
        message = "reading YAML needs PyYAML; install it with: pip install pyyaml"
        raise MissingYamlError(message) from None
    return yaml


def yaml_documents(text: str) -> list[Any]:
    """The root node of each document. Positions index `text`."""
    yaml = yaml_module()
    text = _without_tabs(text).encode("utf-8", "replace").decode()
    try:
        _check_limits(yaml, text)
        return list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        cause = getattr(error, "problem", None) or getattr(error, "reason", "bad syntax")
        raise UnreadableError(f"it is not valid YAML: {cause}", line) from None


def yaml_value(node: Any) -> Any:
    yaml = yaml_module()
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


def _check_limits(yaml: Any, text: str) -> None:
    sizes: dict[str, int] = {}
    opened: list[tuple[str, int]] = []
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
                event.start_mark.line + 1,
            )
