"""Tells SGLang's options and routes from those of other programs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from ..._releases import catalogue, implied_field, implied_flag
from ..._releases.fields import RENAMED_KEYS
from ..._releases.routes import declared_path
from ..facts import EXPANDED

MENTIONS = re.compile(
    r"sglang|SGL|SYNC_TOKEN_IDS_ACROSS_TP|RETURN_ORIGINAL_LOGPROB|/update_weights_from|spec_accept"
)
# Names that other servers use too, and so are no evidence of SGLang.
_OTHER_SERVERS = re.compile(
    r"api-key|attention-backend|chat-template|config|cpu-offload-gb|device|download-dir|dtype|host"
    r"|disable-custom-all-reduce|enable-(eplb|lora|metrics)|kv-(cache-dtype|events-config)"
    r"|load-format|log-level|max-lora-rank|model(-impl|-loader-extra-config)?|nnodes|node-rank"
    r"|(data|expert|pipeline|tensor)-parallel-size|port|quantization|(reasoning|tool-call)-parser"
    r"|revision|served-model-name|skip-tokenizer-init|ssl-.*|tokenizer-mode|trust-remote-code"
    r"|stream-interval"
)
# Names that trainers use for settings of their own.
_TRAINERS = re.compile(r"[dept]p_size|(model|tokenizer)_path|context_length|page_size|random_seed")
# Words that show a sentence, and not a command.
ENGLISH = re.compile(
    "the|a|is|are|to|and|or|with|without|when|requires|must|not|only|use|via|by|then"
)
TAKES_A_SCRIPT = re.compile(r"-\w*c")  # as the next word, like `bash -c` and `bash -lc`
PARSER_OPTIONS = ("tool_call_parser", "reasoning_parser")
REPLY_KEYS = {key.name: keys for keys in RENAMED_KEYS for key in keys}
SHORT_FLAGS = ("--model", "--tp", "--dp", "--ep", "--pp")
_URL = re.compile(rf"(?:(?:https?://)?[\w.:\[\]{{}}%{EXPANDED}-]+)?(/[\w/{EXPANDED}-]+)(\?\S*)?")
_BLOCK_KEY = re.compile(r"""(?:^|(?<=\r))([ \t]*)["']?([\w-]+)["']?[ \t]*:(?=\s|$)""", re.MULTILINE)
_FLOW_TOKEN = re.compile(r""""([^"\\]*(?:\\.[^"\\]*)*)"(\s*:)?|([\w-]+)(:)?|[{}\[\]]""")
_SAMPLE = 20_000  # characters that decide whether a file is a config


def is_option(name: str) -> bool:
    """Whether any release has this flag, key or keyword."""
    flag = implied_flag(name.lstrip("-"))
    is_a_flag = flag in catalogue.table("flags") or flag in SHORT_FLAGS
    return is_a_flag or implied_field(name) in catalogue.table("fields")


def look_like_options(names: Sequence[str], *, is_hinted: bool = False) -> bool:
    """Most are SGLang's, and one is SGLang's alone or something else points to SGLang."""
    known = [name for name in names if is_option(name)]
    telling = [n for n in known if not _OTHER_SERVERS.fullmatch(n.lstrip("-").replace("_", "-"))]
    if len(known) < len(names):
        telling = [name for name in telling if not _TRAINERS.fullmatch(name)]
    return len(known) * 2 > len(names) and (is_hinted or bool(telling))


def looks_like_config(text: str, *, is_hinted: bool = False) -> bool:
    """Decides without a YAML parser, which is slow."""
    if (sample := text[:_SAMPLE]).lstrip().startswith(("{", "[")):
        top_level = [name for (name, *inner), _ in flow_keys(sample) if not inner]
    else:
        keys = _BLOCK_KEY.findall(sample)
        top_level = [key for indent, key in keys if indent == keys[0][0]]
    return look_like_options(top_level, is_hinted=is_hinted)


def flow_keys(text: str) -> Iterator[tuple[list[str], int]]:
    """Each key of JSON that need not be valid, after those that hold it, and where it starts."""
    path: list[str] = []
    for token in _FLOW_TOKEN.finditer(text):
        if token[0] in "{[":
            path.append("")
        elif token[0] in "}]":
            del path[-1:]
        elif path and (token[2] or token[4]):
            path[-1] = token[1] or token[3] or ""
            yield path[:3], token.start()


def route_in(text: str) -> str | None:
    url = _URL.fullmatch(text) if "/" in text and len(text) < 500 else None
    if url is None:
        return None
    is_a_file = url.start(1) > 0 and not re.search(rf"[:{{%{EXPANDED}]", text[: url.start(1)])
    path = declared_path(url[1])
    return path if path in catalogue.table("routes") and not is_a_file else None
