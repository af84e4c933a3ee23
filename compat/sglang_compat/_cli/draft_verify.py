"""`draft verify`: measure a draft's accept length, and compare it with what it should reach."""

from __future__ import annotations

import argparse

from .._base.errors import refusal
from .common import Commands, input_flags, options_for


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "verify",
        parents=[input_flags()],
        allow_abbrev=False,
        help="measure a draft's accept length on this machine, beside what it should reach",
        epilog="SGLang's flags go last, after --, as in -- --tp-size 2. The exit status is 0 if "
        "SGLang reaches what the draft should, 1 if it falls short or cannot serve the draft, and "
        "2 for bad input or a target that does not run alone.",
    )
    command.add_argument("draft", metavar="DRAFT", help="a draft's folder, or its name on the hub")
    command.add_argument("--target", metavar="MODEL", required=True, help="the draft's target")
    command.add_argument(
        "--prompts",
        metavar="FILE",
        help="one question on each line, or a .jsonl or .json file with rows as for capture, or "
        "with question, prompt or turns; at most 256 prompts or about 100,000 tokens are used "
        "(default: 32 questions in English)",
    )
    command.add_argument(
        "--max-new-tokens",
        metavar="N",
        type=int,
        default=128,
        help="the longest answer (default: %(default)s)",
    )
    command.add_argument(
        "--stock",
        action="store_true",
        help="serve the draft as a stock SGLang would, without this library's repairs and refusals",
    )
    command.add_argument(
        "--json",
        action="store_true",
        help="print ok, conclusive, verdict, accept_length, expected_accept_length, tolerance, "
        "by_position and notes; what was not measured is null",
    )
    command.set_defaults(run=run, flags=[])


def run(arguments: argparse.Namespace) -> int:
    from .._accept.prompts import read_prompts

    if arguments.max_new_tokens < 3:  # the first is the prefill's, and the last may be the target's
        raise refusal("invalid", "--max-new-tokens", "--max-new-tokens must be at least 3.")
    prompts = None if arguments.prompts is None else read_prompts(arguments.prompts)
    options = options_for(arguments.target, arguments)  # it misses SGLang before torch is missed
    from .._accept.command import Request
    from .._accept.command import run as verify

    request = Request(
        draft=arguments.draft,
        target=arguments.target,
        prompts=prompts,
        new_tokens=arguments.max_new_tokens,
        is_stock=arguments.stock,
        options=options,
        passthrough=arguments.passthrough,
    )
    return verify(request, arguments.json)
