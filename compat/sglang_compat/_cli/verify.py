"""`verify`: compare a target model with Transformers."""

from __future__ import annotations

import argparse

from .._base.errors import refusal
from .._model.layers import HOOKS
from .common import Commands, input_flags, options_for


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
    options = options_for(arguments.model, arguments)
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
