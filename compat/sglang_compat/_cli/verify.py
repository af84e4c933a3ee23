"""`verify`: compare a target model with Transformers."""

from __future__ import annotations

import argparse
import os

from .._base.errors import refusal
from .._model.layers import HOOKS
from .._options import Translator, announce
from .common import Commands, input_flags


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "verify",
        parents=[input_flags()],
        allow_abbrev=False,
        help="compare a target model's hidden states with Transformers, on this machine",
        epilog="SGLang's flags go last, after --. For example: verify MODEL -- --dtype bfloat16",
    )
    command.add_argument("model", metavar="MODEL", help="a model's folder, or its name on the hub")
    command.add_argument(
        "--method",
        choices=tuple(HOOKS),
        default="eagle3",
        help="the kind of draft (default: eagle3)",
    )
    command.add_argument(
        "--layers", metavar="K", type=int, nargs="+", help="layers to compare (default: EAGLE3's)"
    )
    command.add_argument("--depth", metavar="N", type=int, help="load only the first N layers")
    command.add_argument("--json", action="store_true", help="print the report as JSON")
    command.set_defaults(run=run, flags=[])


def run(arguments: argparse.Namespace) -> int:
    from .._target.target_options import require_supported_release

    if arguments.depth is not None and arguments.depth < 2:
        raise refusal("invalid", "--depth", "--depth must be at least 2.")
    require_supported_release()  # before torch is missed
    translator = Translator(None, arguments.written_for, arguments.passthrough)
    # The variables go along, since some flags are variables in other releases.
    result = translator.flags(arguments.flags, dict(os.environ))
    announce(result.changes)
    for name in result.unset:
        del os.environ[name]
    os.environ.update(result.env)
    options = dict(result.kwargs)
    if options.pop("model_path", arguments.model) != arguments.model:
        raise refusal("conflict", "--model-path", "--model-path and MODEL differ. Pass only one.")
    from .._target.verify.command import Request
    from .._target.verify.command import run as verify

    request = Request(
        model=arguments.model,
        method=arguments.method,
        layers=arguments.layers,
        depth=arguments.depth,
        options=options,
        passthrough=arguments.passthrough,
    )
    return verify(request, arguments.json)
