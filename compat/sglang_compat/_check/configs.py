"""SGLang's `--config` files, in YAML and JSON."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any

from .._files import json_value, yaml_documents, yaml_value
from .._releases import Release, catalogue
from .._releases.catalogue.records import implied_field, implied_flag
from .._translation.argv_in import FlagError, FlagReader
from .._translation.config_file import entry_argument, key_flag
from .flags import taken_as_typed
from .model import Entry, Found, Reading, Site, Span, refused_flag
from .styles import ConfigStyle

_BLOCK_KEY = re.compile(r"""(?:^|(?<=\r))([ \t]*)["']?([\w-]+)["']?[ \t]*:(?=\s|$)""", re.MULTILINE)
_FLOW_TOKEN = re.compile(r""""((?:[^"\\]|\\.)*)"(\s*:)?|([\w-]+)(:)|[{}\[\]]""")
_SAMPLE = 20_000  # characters that decide whether a file is a config
# Names that other servers use too, and so are no evidence of SGLang.
_OTHER_SERVERS = re.compile(
    r"api-key|attention-backend|chat-template|config|cpu-offload-gb|device|download-dir|dtype|host"
    r"|disable-custom-all-reduce|enable-(eplb|lora|metrics)|kv-(cache-dtype|events-config)"
    r"|load-format|log-level|max-lora-rank|model(-impl|-loader-extra-config)?|nnodes|node-rank"
    r"|(data|expert|pipeline|tensor)-parallel-size|port|quantization|(reasoning|tool-call)-parser"
    r"|revision|served-model-name|skip-tokenizer-init|ssl-.*|tokenizer-mode|trust-remote-code"
)
# Names that trainers use for settings of their own.
_TRAINERS = re.compile(r"[dept]p_size|(model|tokenizer)_path|context_length|page_size|random_seed")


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


def looks_like_config(text: str, hinted: bool = False) -> bool:
    """Most keys are SGLang's, and one is SGLang's alone or something else points to SGLang."""
    keys = _top_level_keys(text[:_SAMPLE])
    flags, fields = catalogue.table("flags"), catalogue.table("fields")
    known = [key for key in keys if implied_flag(key) in flags or implied_field(key) in fields]
    telling = [key for key in known if not _OTHER_SERVERS.fullmatch(implied_flag(key)[2:])]
    if len(known) < len(keys):
        telling = [key for key in telling if not _TRAINERS.fullmatch(key)]
    return len(known) * 2 > len(keys) and (hinted or bool(telling))


@dataclass
class ConfigSite(Site):
    """Its entries hold the keys and values as written, until a release says what they mean."""

    items: list[Entry] = field(default_factory=list)

    def view(self, release: Release) -> Release:
        return release.in_config_file

    def read(self, reader: FlagReader) -> Reading:
        reading = Reading([], [], self.complete)
        for item in self.items:
            try:
                reading.entries.extend(_options(item, reader))
            except FlagError as error:
                reading.remarks.append(refused_flag(item.span.start, error.problem))
        return reading


def _options(item: Entry, reader: FlagReader) -> list[Entry]:
    argument = entry_argument(item.name, item.value, reader)
    if argument is not None:
        options, words = reader.read(argument), tuple(argument.texts)
        stale = any(not taken_as_typed(argument, *option, reader) for option in options.items())
    else:  # it says nothing, but the release must still know the key
        flag = reader.full_name(key_flag(item.name, reader))
        idle = False if item.value is False else None
        options, words = {name: idle for name, _ in reader.records(flag)[:1]}, ()
        stale = any(flag not in reader.release.flags_of.get(name, ()) for name in options)
    shared = {**vars(item), "typed": item.name, "words": words, "stale": stale}
    return [Entry(**{**shared, "name": name, "value": value}) for name, value in options.items()]


def read_config(found: Found, text: str, region: Span, is_json: bool) -> None:
    content = text[region.start : region.end]
    if is_json:
        json_value(content)  # YAML's parser is laxer
    for root in yaml_documents(content.replace("\t", " ") if is_json else content):
        if root.id != "mapping":
            continue
        pairs = [
            (key, value) for key, value in root.value if key.id == "scalar" and key.value != "<<"
        ]
        names = "".join(key.value for key, _ in pairs)
        site = ConfigSite(
            region.start + root.start_mark.index, complete=len(pairs) == len(root.value)
        )
        for key, value in pairs:
            underscores = "_" in key.value or ("-" not in key.value and "_" in names)
            indent = " " * key.start_mark.column
            ending = "\r\n" if "\r\n" in content else "\n"
            separator = ", " if root.flow_style else ending + indent
            style = ConfigStyle(separator, key.style or "", underscores, is_json)
            site.items.append(_item(text, region.start, key, value, style))
        found.sites.append(site)


def _item(text: str, base: int, key: Any, value: Any, style: ConfigStyle) -> Entry:
    start = base + key.start_mark.index
    last = value
    # A block ends at its last item.
    while last.id != "scalar" and not last.flow_style and last.value:
        last = last.value[-1][1] if last.id == "mapping" else last.value[-1]
    value_span = Span(base + value.start_mark.index, base + last.end_mark.index)
    source = text[value_span.start : value_span.end]
    shared = value_span.start < start or value_span.end < value_span.start or source.startswith("&")
    span = Span(start, max(value_span.end, base + key.end_mark.index))
    name = Span(start + bool(key.style), base + key.end_mark.index - bool(key.style))
    loaded = json.loads(source) if style.is_json else yaml_value(value)
    if shared:  # an anchor or alias: only the key is this entry's own
        return Entry(key.value, loaded, span, name, None, style, None)
    return Entry(key.value, loaded, span, name, value_span, style, span)
