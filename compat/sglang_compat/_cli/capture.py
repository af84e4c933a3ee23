"""`capture`: store the hidden states of a data set in a folder."""

from __future__ import annotations

import argparse
import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from .._base.errors import ServerStoppedError, ServerTimeoutError, refusal, warn
from .._model.layers import HOOKS
from .._runtime.tokenizer_files import mended_tokenizer
from .common import Commands, input_flags, options_for, say

if TYPE_CHECKING:
    from .._capture.server import CaptureServer

_KEY_VARIABLE = "SGLANG_API_KEY"
_INTERRUPTED = 130
# Without trust_remote_code: a server never decides whose code runs here.
_TOKENIZER_OPTIONS = ("model_path", "tokenizer_path", "revision", "chat_template")


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "capture",
        parents=[input_flags()],
        allow_abbrev=False,
        help="store the hidden states of a data set in a folder, for training a draft",
        epilog=(
            "With --model, SGLang's flags go last, after --. To resume, run the same command. "
            "The exit status is 0 if every row is stored, 1 if some rows were skipped, and 2 if "
            "the command was refused or no server is left."
        ),
    )
    add = command.add_argument
    add(
        "data",
        metavar="DATA",
        help="a JSON Lines, JSON or Parquet file, a folder, or a hub name",
    )
    add("--out", metavar="FOLDER", required=True, help="where the samples go, on this machine")
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", help="start a server for this folder, or name on the hub")
    source.add_argument(
        "--server",
        metavar="URL",
        nargs="+",
        action="extend",
        help=f"use running capture servers. Put their key, if any, in {_KEY_VARIABLE}",
    )
    add("--method", choices=tuple(HOOKS), help="the kind of draft (default: eagle3)")
    add("--layers", metavar="K", type=int, nargs="+", help="the layers (default: the method's)")
    add(
        "--max-length",
        metavar="N",
        type=_positive,
        help="cut each row to N tokens (default: skip a row that is too long for the server)",
    )
    add("--generate", metavar="N", type=_positive, help="let the model answer, in up to N tokens")
    add("--split", help="of a folder or a data set on the hub (default: train)")
    add("--subset", metavar="NAME", help="of a data set on the hub")
    add("--tokenizer", metavar="NAME", help="a folder or a hub name (default: the model's)")
    add("--chat-template", metavar="FILE", help="a Jinja file (default: the tokenizer's)")
    add("--trust-remote-code", action="store_true", help="run the model's and tokenizer's own code")
    add(
        "--timeout",
        metavar="SECONDS",
        type=_positive,
        default=600,
        help="how long a server may take to start or to answer (default: 600)",
    )
    command.set_defaults(run=run, flags=[])


def run(arguments: argparse.Namespace) -> int:
    if arguments.server and arguments.flags:
        raise refusal("conflict", "--server", "SGLang's flags need --model. Remove them.")
    if arguments.max_length and (arguments.generate or 0) >= arguments.max_length:
        message = "--max-length counts the prompt and the answer. Make it larger than --generate."
        raise refusal("conflict", "--max-length", message)
    try:
        return _capture(arguments)
    except ModuleNotFoundError as error:
        if error.name not in ("datasets", "jinja2", "safetensors", "torch", "tqdm", "transformers"):
            raise
        message = f"capture needs {error.name}. Install it, or the extra `data`."
        raise refusal("unsupported", "capture", message) from None
    except KeyboardInterrupt:
        say("Stopped. Run the same command again to store the other rows.")
        return _INTERRUPTED


def _capture(arguments: argparse.Namespace) -> int:
    from .._capture.launching import launch_target
    from .._capture.offline.encoder import Encoder, load_tokenizer
    from .._capture.offline.folder import Folder
    from .._capture.offline.job import Job, survey
    from .._capture.offline.rows import Data

    data, folder = Data(arguments.data, arguments.split, arguments.subset), Folder(arguments.out)
    names, kinds = survey(data)
    with ExitStack() as stack:
        if arguments.server:
            servers = _connect(arguments, stack)
            info = servers[0].info()
            options: dict[str, Any] = {name: info.get(name) for name in _TOKENIZER_OPTIONS}
            model = options["model_path"]
        else:
            servers, options = [], options_for(arguments.model, arguments)
            is_local = os.path.exists(arguments.model)
            model = os.path.realpath(arguments.model) if is_local else arguments.model
        if arguments.trust_remote_code:
            options["trust_remote_code"] = True
        tokenizer = None
        if kinds != {"input_ids"}:
            revision = None if arguments.tokenizer else options.get("revision")
            named = arguments.tokenizer or options.get("tokenizer_path") or model
            tokenizer = load_tokenizer(
                mended_tokenizer(named, revision) or named,
                arguments.chat_template or options.get("chat_template"),
                needs_template=not kinds <= {"input_ids", "text"},
                revision=revision,
                trust_remote_code=bool(options.get("trust_remote_code")),
            )
        stack.enter_context(folder.locked())
        if not servers:
            folder.names_within(names)  # before the slow start
            server = launch_target(
                model,
                method=arguments.method or "eagle3",
                layers=arguments.layers,
                sink=folder.path,
                timeout=arguments.timeout,
                passthrough=arguments.passthrough,
                **{"log_level": "warning", **options},
            )
            servers = [stack.enter_context(server)]
        encoder = Encoder(tokenizer, arguments.max_length, arguments.generate or 0)
        job = Job(data, encoder, folder, servers, folder_is_sink=not arguments.server)
        count = job.run(names)
    print(
        f"Stored {count['stored']:,} rows ({count['tokens']:,} tokens) in {arguments.out}. "
        f"Already there: {count['existing']:,}. Cut to --max-length: {count['cut']:,}. "
        f"Skipped: {count['skipped']:,}."
    )
    return 1 if count["skipped"] else 0


def _connect(arguments: argparse.Namespace, stack: ExitStack) -> list[CaptureServer]:
    """Those that answer: the same command must still work after one is lost."""
    from .._capture.connecting import connect
    from .._capture.server import CaptureServer

    servers, key = [], os.environ.get(_KEY_VARIABLE) or None
    for url in dict.fromkeys(arguments.server):
        try:
            server = stack.enter_context(connect(url, api_key=key, timeout=arguments.timeout))
        except (ServerStoppedError, ServerTimeoutError) as error:
            warn(str(error))
            continue
        if not isinstance(server, CaptureServer):
            message = f"{server.url} does not capture. Start it with --enable-spec-capture."
            raise refusal("unsupported", "--server", message)
        for name, found in (("method", server._description["method"]), ("layers", server.layers)):
            if getattr(arguments, name) not in (None, found):
                message = f"{server.url} has the {name} {found}. Restart it, or remove --{name}."
                raise refusal("conflict", f"--{name}", message)
        servers.append(server)
    if not servers:
        raise ServerStoppedError("No server answers. Check each --server.")
    return servers


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("give a whole number of 1 or more")
    return int(text)
