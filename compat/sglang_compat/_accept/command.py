"""Serves the draft, captures the target's states for the answers, and runs the reference on them.

Each of the three has the devices to itself.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._base.errors import CompatError, UnsupportedError, refusal
from .._draft.files import DRAFT_OPTION, Source, draft_source, folder_of, read_weights
from .._draft.reading import Draft, read_draft
from .._releases import get_release
from .._runtime.tokenizer_files import with_loadable_tokenizer
from .._target.target import checked_path
from .._target.verify.output import any_error_as_a_refusal, stdout_to_stderr, step
from .._target.verify.reference import hub_options, load_config, overrides_in
from . import serving, states
from .expectation import Expectation, possible_layers
from .prompts import Prompt, token_ids, tokenizer_of
from .reference import Reference
from .report import Report


class Request(NamedTuple):
    draft: str
    target: str
    prompts: list[Prompt] | None
    new_tokens: int
    is_stock: bool
    options: dict[str, Any]  # in the installed release's spelling
    passthrough: list[str]


def run(request: Request, as_json: bool) -> int:
    with stdout_to_stderr(), any_error_as_a_refusal("Give shorter prompts"):
        report = _verify(request)
    print(report.as_json() if as_json else report.as_text(), flush=True)
    return 0 if report.ok else 1


def _verify(request: Request) -> Report:
    notes: list[str] = []
    options = _checked_options(request)
    with step("Reading the draft"):
        draft = _read(draft_source(options))
        config = load_config(request.target, overrides_in(options), hub_options(options))
        target = config.get_text_config()
        choices = possible_layers(draft, config)
        reference = Reference(draft, folder_of(draft_source(options)), len(choices[0]), target)
    tokenizer_path = with_loadable_tokenizer(options).get("tokenizer_path") or request.target
    tokenizer = tokenizer_of(tokenizer_path, hub_options(options))
    prompts = token_ids(request.prompts, tokenizer, target.vocab_size, notes)
    if tokenizer is None:
        options["skip_tokenizer_init"] = True

    options = serving.for_algorithm(options, draft.algorithm, notes)
    proposals = serving.proposals_in(options, reference.proposals)
    # A draft whose option is passed through gets no repairs and no refusals.
    passthrough = request.passthrough + ([DRAFT_OPTION] if request.is_stock else [])
    trial = serving.Trial(options, passthrough, prompts, request.new_tokens, proposals)
    # A draft with two meanings is refused, and the reference can still tell which is right.
    is_in_doubt = len(choices) > 1 or (reference.has_two_meanings and reference.norm_output)
    answers, failure = serving.serve(trial, notes, despite_refusal=is_in_doubt)

    rows = [answer.tokens for answer in answers]
    needed = sorted(set().union(*choices))
    job = states.Job(options, request.passthrough, draft.algorithm, needed, rows, reference.shared)
    captured = states.capture(job, config, notes)
    expectation = Expectation(reference, captured, states.device_of(options), answers, proposals)
    layers, comparison = expectation.best(choices, notes)
    setup = {
        "draft": request.draft,
        "target": request.target,
        "sglang": str(get_release().version),
        "algorithm": draft.algorithm,
        "layers": list(layers),
        "stock": request.is_stock,
    }
    return Report(setup, comparison, failure, notes)


def _checked_options(request: Request) -> dict[str, Any]:
    options = {**request.options, "model_path": checked_path(request.target)}
    if options.setdefault(DRAFT_OPTION, request.draft) != request.draft:
        message = "--speculative-draft-model-path and DRAFT differ. Pass only one."
        raise refusal("conflict", DRAFT_OPTION, message)
    if options.get("nnodes", 1) > 1:
        message = (
            "draft verify runs on one machine. Remove --nnodes, and use one that holds the target."
        )
        raise refusal("invalid", "nnodes", message)
    target = Source("target", request.target)
    if target.is_local and options.get("load_format", "auto") == "auto":
        read_weights(target)  # it names a damaged file, which SGLang's error does not
    return options


def _read(source: Source) -> Draft:
    try:
        return read_draft(source)
    except UnsupportedError as error:  # it is no draft, which is bad input and not a finding
        raise CompatError(str(error)) from None
