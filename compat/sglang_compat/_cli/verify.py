"""`verify`: compare a target model with Transformers."""

from __future__ import annotations

import argparse

from .._base.errors import refusal
from .._model.layers import HOOKS
from .common import Commands, input_flags, options_for

_DESCRIPTION = """\
Run a few sequences through a target model and through Transformers, and print the error of each
layer, the last hidden state and the logits. SGLang's flags go last, after --. Under torchrun, one
target uses all ranks unless you give --tp-size, and every rank's states are compared."""
_EPILOG = """\
The error is a token's distance from Transformers, relative to its norm. It is averaged over each
sequence, and the worst sequence counts. The tolerance is 0.0001 for float32 (0.005 on a GPU), 0.01
for float16, 0.05 for bfloat16 and 0.15 for quantised weights. A layer also fails if a neighbouring
layer has less than half of its error. Sequences have up to 96 tokens, and one goes past the sliding
window, up to 10,240. The exit status is 1 for a mismatch or for an unsupported model or flag, and 2
if nothing could be compared for another reason."""


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "verify",
        parents=[input_flags()],
        allow_abbrev=False,
        help="compare a target model's hidden states with Transformers, on this machine",
        description=_DESCRIPTION,
        epilog=_EPILOG,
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
    command.add_argument(
        "--depth",
        metavar="N",
        type=int,
        help="load only the first N layers of a model that is too large for Transformers",
    )
    command.add_argument(
        "--json",
        action="store_true",
        help="print JSON: ok, the set-up, results and notes, or problems after an error",
    )
    command.set_defaults(run=run, flags=[])


def run(arguments: argparse.Namespace) -> int:
    from .._target.target_options import require_supported_release

    if arguments.depth is not None and arguments.depth < 2:
        raise refusal("invalid", "--depth", "--depth must be at least 2.")
    require_supported_release()  # before torch is missed
    options = options_for(arguments.model, arguments)
    options.update(method=arguments.method, passthrough=arguments.passthrough)
    from .._target.verify.command import verify

    return verify(arguments.model, arguments.layers, arguments.depth, options, arguments.json)
