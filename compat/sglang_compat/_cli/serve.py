"""`serve`: SGLang's launcher, for any release's flags and variables."""

from __future__ import annotations

import argparse
import os
import sys
from typing import TYPE_CHECKING

from .._base.errors import refusal
from .._model.layers import HOOKS
from .._options import Translator, announce
from .._releases import get_release
from .common import Commands, input_flags, say

if TYPE_CHECKING:
    from .._capture.settings import Settings


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "serve",
        parents=[input_flags()],
        allow_abbrev=False,
        help="start SGLang's server with the flags of any release",
        usage="%(prog)s [--written-for V] --model-path MODEL [FLAGS]",
        description=(
            "Start SGLang's server with the flags and environment variables of any release. "
            "`python -m sglang_compat.launch_server` does the same. The first SIGTERM or SIGINT "
            "is passed on to SGLang, and a second one kills the server. It makes no admin key, so "
            "give --admin-api-key for weight updates. A key that you give as a flag shows in `ps` "
            "for a moment; one in a --config file never does."
        ),
        epilog="Every other flag is SGLang's: see `python -m sglang.launch_server --help`.",
    )
    command.add_argument(
        "--worker-extension",
        metavar="MODULE:CLASS",
        help="your class, which runs beside the model on every rank; it needs --admin-api-key",
    )
    capture = command.add_argument_group("capturing hidden states")
    capture.add_argument(
        "--enable-spec-capture", action="store_true", help="also return hidden states"
    )
    capture.add_argument(
        "--spec-capture-method", choices=tuple(HOOKS), help="the kind of draft (default: eagle3)"
    )
    capture.add_argument(
        "--spec-capture-aux-layer-ids",
        metavar="K",
        type=int,
        nargs="+",
        help="capture the outputs of these decoder layers (default: those of eagle3)",
    )
    capture.add_argument(
        "--spec-capture-sink",
        metavar="SINK",
        help="where to store samples: a folder, `mooncake` or module:function",
    )
    capture.add_argument(
        "--spec-capture-sink-timeout",
        metavar="SECONDS",
        type=float,
        help="time limit for storing one sample (default: 30)",
    )
    command.set_defaults(run=run, flags=[])


def run(arguments: argparse.Namespace) -> int:
    from .._capture.launching import capture_plugin
    from .._capture.settings import for_capture
    from .._options.translation.command import split_command
    from .._serving.options import check_extension, check_options, plan_server
    from .._serving.process.handle import become_supervisor

    release = get_release()
    translator = Translator(release, arguments.written_for, arguments.passthrough)
    flags = split_command(["sglang", "serve", *arguments.flags], release).flags
    result = translator.flags(flags, dict(os.environ))
    announce(result.changes)
    for change in result.changes:
        if change.exact:
            say(str(change))
    check_options(result.kwargs, release)
    capture = _capture_settings(arguments)
    if capture is not None:
        result = for_capture(result, arguments.passthrough)
    plugin = None if capture is None else capture_plugin(capture, result.kwargs)
    written_for, patched = arguments.written_for, arguments.passthrough
    plan = plan_server(result.kwargs, written_for, patched, True, arguments.worker_extension)
    check_extension(plan.layer, plan.options, result.env)
    result.kwargs = plan.options  # `argv` follows them
    sys.stderr.flush()
    become_supervisor(plan._replace(argv=result.argv, plugin=plugin), result.env)


def _capture_settings(arguments: argparse.Namespace) -> Settings | None:
    from .._capture.settings import SINK_SECONDS, checked_settings

    if not arguments.enable_spec_capture:
        for name, value in vars(arguments).items():
            if name.startswith("spec_capture_") and value is not None:
                flag = "--" + name.replace("_", "-")
                raise refusal(
                    "conflict", flag, f"{flag} needs --enable-spec-capture. Add that flag."
                )
        return None
    seconds = arguments.spec_capture_sink_timeout
    return checked_settings(
        method=arguments.spec_capture_method or "eagle3",
        layers=arguments.spec_capture_aux_layer_ids,
        num_draft_layers=None,
        sink=arguments.spec_capture_sink,
        sink_timeout=SINK_SECONDS if seconds is None else seconds,
        env=os.environ,
    )
