"""Mappings of options in YAML and JSON: SGLang's `--config` files, and sections of other files."""

from __future__ import annotations

import json
import re
from typing import Any

from ..._base.files import UnreadableError, yaml_value
from ..._base.suggestions import nearest
from ..._releases import catalogue
from ..facts import TRAINERS_CONFIG, Item, OptionSet, Receiver, Syntax, Unknown
from ..snippets import Snippet
from .vocabulary import is_option, look_like_options
from .yaml_scalars import place_of

_BLOCK_KEY = re.compile(r"""(?:^|(?<=\r))([ \t]*)["']?([\w-]+)["']?[ \t]*:(?=\s|$)""", re.MULTILINE)
_FLOW_TOKEN = re.compile(r""""([^"\\]*(?:\\.[^"\\]*)*)"(\s*:)?|([\w-]+)(:)?|[{}\[\]]""")
_SAMPLE = 20_000  # characters that decide whether a file is a config
_TEMPLATE = re.compile(r"\$[{(\w]|\{\{|^<.*>$|^\?\?\?$")


def looks_like_config(text: str, *, is_hinted: bool = False) -> bool:
    """Decides without a YAML parser, which is slow."""
    return look_like_options(_top_level_keys(text[:_SAMPLE]), is_hinted=is_hinted)


def _top_level_keys(sample: str) -> list[str]:
    if not sample.lstrip().startswith(("{", "[")):
        keys = _BLOCK_KEY.findall(sample)
        return [key for indent, key in keys if indent == keys[0][0]]
    depth, found = 0, []
    for token in _FLOW_TOKEN.finditer(sample):
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth == 1 and (token[2] or token[4]):
            found.append(token[1] or token[3] or "")
    return found


def named_pairs(mapping: Any) -> list[tuple[Any, Any]]:
    return [
        (key, value) for key, value in mapping.value if key.id == "scalar" and key.value != "<<"
    ]


def config(snippet: Snippet, root: Any, *, is_json: bool, is_loaded: bool) -> OptionSet:
    """`is_loaded`: a launch command names this file."""
    pairs = named_pairs(root)
    foreign = (key.value for key, _ in pairs if not is_option(key.value))
    if not is_loaded and not all(map(_is_a_typo, foreign)):
        return section(snippet, root, pairs, "guess")
    ending = "\r\n" if "\r\n" in snippet.text else "\n"
    items = []
    for key, value in pairs:
        separator = ", " if root.flow_style else ending + " " * key.start_mark.column
        between = "strict comma" if root.flow_style else "space"
        syntax = Syntax("json" if is_json else "yaml", between, separator, key.style or "")  # type: ignore[arg-type]
        items.append(_item(snippet, key, value, syntax))
    gap = "" if len(pairs) == len(root.value) else "it merges another mapping"
    position = place_of(snippet, root).position
    return OptionSet(
        position,
        "keys",
        "sglang",
        (),
        items=tuple(items),
        gap=gap,
        knows_defaults=False,
        is_loaded=is_loaded,
    )


def _is_a_typo(key: str) -> bool:
    return len(key) < 100 and nearest(key.replace("-", "_"), catalogue.table("fields")) is not None


def section(
    snippet: Snippet,
    mapping: Any,
    pairs: list[tuple[Any, Any]],
    receiver: Receiver,
    prefix: str = "",
) -> OptionSet:
    """Options that another program reads, and hands on as keywords or as flags."""
    items = []
    for key, value in pairs:
        name = key.value.removeprefix(prefix)
        if is_option(name) and key.value.startswith(prefix):
            try:
                item = _item(snippet, key, value, Syntax("yaml"))
            except UnreadableError:  # a tag of that program's own
                continue
            is_filled_in = isinstance(item.value, str) and _TEMPLATE.search(item.value)
            known = Unknown("...") if is_filled_in else item.value
            items.append(item._replace(name=name, value=known, lock=TRAINERS_CONFIG))
    are_flags = any("-" in item.name for item in items)
    return OptionSet(
        place_of(snippet, mapping).position,
        "keys" if are_flags else "keywords",
        receiver,
        (),
        items=tuple(items),
        gap="the program that reads it may add options",
        prefix=prefix,
    )


def _item(snippet: Snippet, key: Any, value: Any, syntax: Syntax) -> Item:
    key_place, value_place = place_of(snippet, key), place_of(snippet, value)
    loaded = json.loads(value_place.text) if syntax.form == "json" else yaml_value(value)
    name = key_place.without_quotes()
    whole = key_place.through(value_place)
    if whole is None or value_place.text.startswith("&"):  # an alias or anchor shares the value
        return Item(key.value, loaded, key_place, name, None, syntax._replace(between=""), ())
    return Item(
        key.value,
        loaded,
        whole._replace(end=max(whole.end, key_place.end)),
        name,
        value_place,
        syntax,
        (),
    )
