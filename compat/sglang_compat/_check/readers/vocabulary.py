"""Tells SGLang's launchers, options and routes from those of other programs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..._releases import catalogue, implied_field, implied_flag
from ..._releases.fields import RENAMED_KEYS
from ..._releases.routes import declared_path
from ..facts import EXPANDED, SERVE_MODULE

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
# These parse SGLang's flags beside their own.
_TOOLS = re.compile(
    r"sglang\.(bench_|benchmark\.)(offline_throughput|one_batch|one_batch_server)"
    r"|sglang\.(benchmark\.(model|server)_batch|compile_deep_gemm|srt\.weight_cache\.daemon)"
    r"|sglang_router\.launch_server|dynamo\.sglang"
)
_MODULE = re.compile(r"sglang(_router|_compat)?(\.\w+)+|sglang_compat|dynamo\.sglang")
# `sglang serve` also starts the diffusion server, which has flags of its own.
_DIFFUSION_FLAGS = {"--num-gpus", "--sp-degree", "--ulysses-degree", "--webui", "--scheduler-port"}
_ADDS_NO_FLAGS = re.compile(
    r"python[\d.]*|sglang|exec|eval|env|nohup|time|timeout|sudo|setsid|stdbuf|nice|numactl|taskset"
    r"|srun|mpirun|ssh|docker|podman|kubectl|singularity|apptainer|uv|conda|poetry|nsys|torchrun"
)
_ASSIGNMENT = re.compile(r"\w+=")
# Text that may hold one of the above.
MENTIONS_A_LAUNCHER = re.compile(r"-m\s*(dynamo\.)?sglang|sglang(-compat)?[\s\\]+serve\b")

# "other" is a module of SGLang that takes no server flags. "library" is this package.
_Kind = Literal["sglang", "tool", "other", "library"]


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


class Launch(NamedTuple):
    kind: _Kind
    module: str  # empty for `sglang-compat`
    name_at: int  # the index of the word that names it
    unseen: str


def find_launch(texts: Sequence[str]) -> Launch | None:
    for index, text in enumerate(texts):
        if "sglang" not in text:
            continue
        program = text.rpartition("/")[2]
        if program == "sglang-compat":
            return Launch("library", "", index, "")
        if program == "sglang" and list(texts[index + 1 : index + 2]) == ["serve"]:
            kind: _Kind = "other" if _is_diffusion(texts) else "sglang"
            return Launch(kind, SERVE_MODULE, index + 1, _added_by_wrapper(texts[: index + 1]))
        module = text.removeprefix("-m")
        is_run = module != text or (index > 0 and texts[index - 1] == "-m")
        if is_run and _MODULE.fullmatch(module):
            if _TOOLS.fullmatch(module):
                return Launch("tool", module, index, f"{module} also reads these flags itself")
            kind = "sglang" if module == "sglang.launch_server" else "other"
            kind = "library" if module.startswith("sglang_compat") else kind
            return Launch(kind, module, index, _added_by_wrapper(texts[:index]))
    return None


def _is_diffusion(texts: Sequence[str]) -> bool:
    words = [part for text in texts for part in text.split("=", 1)]
    model_types = [value for flag, value in itertools.pairwise(words) if flag == "--model-type"]
    return "diffusion" in model_types or not _DIFFUSION_FLAGS.isdisjoint(words)


def _added_by_wrapper(texts: Sequence[str]) -> str:
    """A shell function or `xargs` in front of the launcher may add flags."""
    programs = [text for text in texts if not _ASSIGNMENT.match(text)]
    name = programs[0].rpartition("/")[2] if programs else "python"
    is_the_interpreter = name == EXPANDED and programs[1:] in ([], ["-m"], ["-u", "-m"])
    if "xargs" not in programs and (is_the_interpreter or _ADDS_NO_FLAGS.fullmatch(name)):
        return ""
    return "the program that starts it may add options"
