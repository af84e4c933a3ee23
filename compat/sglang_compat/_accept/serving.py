"""What SGLang does with the draft: its greedy answers, and the passes that each took."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from .._base.errors import CompatError, ServerError, ServerTimeoutError, refusal
from .._client.server import Server
from .._draft.files import DRAFT_OPTION
from .._model.layers import Method
from .._serving.launching import launch
from .._target.verify.output import step
from .progress import counted
from .speculation import Answer, Steps

_USUAL_STEPS = 3
_AT_ONCE = 16
_SECONDS = 3 * 3600  # a large model may first be downloaded
_HISTOGRAMS = ("spec_correct_drafts_histogram", "spec_accept_histogram")


class Trial(NamedTuple):
    options: dict[str, Any]
    passthrough: list[str]
    prompts: list[list[int]]
    new_tokens: int
    proposals: int  # in each pass


def for_algorithm(options: Mapping[str, Any], method: Method, notes: list[str]) -> dict[str, Any]:
    """A related algorithm may be named, since it is a fault that this command can show."""
    named = options.get("speculative_algorithm", method).upper()
    related = ("EAGLE3", "EAGLE", "NEXTN") if method == "eagle3" else ("DFLASH", "DSPARK")
    if named not in related:
        message = f"The draft is for {method.upper()}. Remove --speculative-algorithm {named}."
        raise refusal("conflict", "speculative_algorithm", message)
    options = {**options, "speculative_algorithm": named}
    return _as_a_chain(options, notes) if method == "eagle3" else options


def _as_a_chain(options: Mapping[str, Any], notes: list[str]) -> dict[str, Any]:
    """One proposal at each position, and the same number of them in each pass."""
    steps, tokens = (
        options.get("speculative_num_steps"),
        options.get("speculative_num_draft_tokens"),
    )
    is_tree = (options.get("speculative_eagle_topk") or 1) > 1
    if steps is None:
        steps = _USUAL_STEPS if tokens is None or is_tree else tokens - 1
    chain = {
        **options,
        "speculative_num_steps": steps,
        "speculative_eagle_topk": 1,
        "speculative_num_draft_tokens": steps + 1,
    }
    if chain.pop("speculative_adaptive", None) or is_tree:
        notes.append(
            f"The draft was served as a chain of {steps} steps, with topk 1. With a tree or with "
            "adaptive steps, your server's accept length will differ."
        )
    return chain


def proposals_in(options: Mapping[str, Any], as_trained: int | None) -> int:
    """In each pass. Only DSpark's block size leaves out the token that is already accepted."""
    tokens = options.get(
        "speculative_num_draft_tokens", options.get("speculative_dflash_block_size")
    )
    count = (
        options.get("speculative_dspark_block_size", as_trained) if tokens is None else tokens - 1
    )
    if count < 1:
        message = "With these flags the draft proposes no tokens. Give it at least one step."
        raise refusal("invalid", "speculative_num_draft_tokens", message)
    return int(count)


def serve(
    trial: Trial, notes: list[str], *, despite_refusal: bool
) -> tuple[list[Answer], str | None]:
    """Returns the answers, and why SGLang failed with the draft, if it did.

    A failure is the draft's only if the target runs without it.
    """
    try:
        return _answers(trial, "Starting SGLang", notes), None
    except CompatError as error:
        is_refusal = not isinstance(error, ServerError)
        if isinstance(error, ServerTimeoutError) or (is_refusal and not despite_refusal):
            raise
        plain = {k: v for k, v in trial.options.items() if not k.startswith("speculative_")}
        alone = trial._replace(options=plain)
        return _answers(alone, "That failed. Starting SGLang without the draft", notes), str(error)


def _answers(trial: Trial, title: str, notes: list[str]) -> list[Answer]:
    with step(title):
        options = {"log_level": "warning", **trial.options}
        server = launch(timeout=_SECONDS, passthrough=trial.passthrough, **options)
    # The server closes first, so that an interrupt need not wait for the requests.
    with ThreadPoolExecutor(_AT_ONCE) as pool, server, step("Generating"):
        server.timeout = _SECONDS
        # The proposals of the last pass, and of one that overlaps it, need room too.
        longest = server.info()["max_req_input_len"] - 2 * (trial.proposals + 1)
        fitting = [prompt for prompt in trial.prompts if len(prompt) + trial.proposals < longest]
        arriving = pool.map(partial(_answer, server, trial, longest), fitting)
        answers = [answer for answer in counted(arriving, len(fitting)) if answer.decoded > 0]
    if not fitting:
        message = f"No prompt leaves room for an answer within {longest} tokens. Give shorter ones."
        raise refusal("invalid", "--prompts", message)
    if not answers:
        message = "The target ended each answer at its first token. Give prompts that it continues."
        raise refusal("invalid", "--prompts", message)
    if too_long := len(trial.prompts) - len(fitting):
        notes.append(f"{too_long} prompt(s) were left out, as too long for the context.")
    return answers


def _answer(server: Server, trial: Trial, longest: int, prompt: list[int]) -> Answer:
    greedy = {"temperature": 0, "max_new_tokens": min(trial.new_tokens, longest - len(prompt))}
    reply = server.generate(input_ids=prompt, sampling_params=greedy)
    info: Mapping[str, Any] = reply["meta_info"]
    # Old releases put the end of the prompt before the answer.
    written = reply["output_ids"][-info["completion_tokens"] :]
    has_speculated = DRAFT_OPTION in trial.options and len(written) > 1
    steps = _steps_in(info) if has_speculated else Steps(len(written) - 1, None)
    return Answer([*prompt, *written], len(prompt), steps)


def _steps_in(info: Mapping[str, Any]) -> Steps:
    if not info.get("spec_verify_ct"):
        message = (
            "The server's replies have no spec_verify_ct, so the accept length cannot be measured. "
            "Check the flags, or upgrade sglang-compat."
        )
        raise refusal("invalid", "release", message)
    histogram = next((info[name] for name in _HISTOGRAMS if info.get(name)), None)
    return Steps(info["spec_verify_ct"], histogram and Counter(dict(enumerate(histogram))))
