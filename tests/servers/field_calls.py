"""A program that calls an `Engine` as two releases did. It writes what it saw to a file."""

import asyncio
import json
import sys
from pathlib import Path
from types import SimpleNamespace

import safetensors.torch

import sglang_compat as sc
from matrix.replies.cases import PROMPT
from tests.servers import probing, start_up

GREEDY = {"temperature": 0, "max_new_tokens": 3}


def outcome(call, *args, **kwargs):
    try:
        return call(*args, **kwargs)
    except sc.CompatError as error:
        return f"{type(error).__name__}: {error}"


async def read_slowly(engine):
    """Chunks pile up meanwhile, and some releases then send only the last."""
    params, ids = {**GREEDY, "max_new_tokens": 20, "ignore_eos": True}, []
    async for chunk in await engine.async_generate(None, params, PROMPT, stream=True):
        ids += chunk["output_ids"]
        await asyncio.sleep(0.5)
    return ids


def generation(engine, place_of_return_logprob):
    def ids(**fields):
        return engine.generate(**{"input_ids": PROMPT, "sampling_params": GREEDY, **fields})[
            "output_ids"
        ]

    def rows(**fields):
        reply = engine.generate(None, GREEDY, PROMPT, return_routed_experts=True, **fields)
        return reply["meta_info"]["routed_experts"]

    arguments = [None, GREEDY, PROMPT, *[None] * (place_of_return_logprob - 4), True]
    replies = (
        engine.generate(*arguments),
        engine.loop.run_until_complete(engine.async_generate(*arguments)),
    )
    experts = rows()
    return {
        "logprobs": [len(reply["meta_info"]["output_token_logprobs"]) for reply in replies],
        "ids": [
            ids(),
            ids(data_parallel_rank=0),
            ids(routed_dp_rank=0),
            ids(routed_experts_start_len=0),
        ],
        "penalty": outcome(ids, sampling_params={**GREEDY, "repetition_penalty": 1.5}),
        "start": outcome(rows, routed_experts_start_len=2),
        "streamed": engine.loop.run_until_complete(read_slowly(engine)),
        "experts": experts if isinstance(experts, str) else experts.tolist(),
    }


def control(engine, folder):
    manager, run = engine.tokenizer_manager, engine.loop.run_until_complete
    profile = {"activities": ["CPU"], "with_stack": False}
    run(manager.start_profile(output_dir=str(folder / "by name"), **profile))
    run(manager.stop_profile())
    request = sc.symbol("sglang.srt.managers.io_struct.ProfileReq")
    by_request = {"output_dir": str(folder / "by request"), **profile}
    is_input = "req_type" in request.__annotations__
    run(manager.start_profile(request(**by_request) if is_input else SimpleNamespace(**by_request)))
    run(manager.stop_profile())
    head = safetensors.torch.load_file(folder / "model" / "model.safetensors")["lm_head.weight"]
    is_updated, _ = engine.update_weights_from_tensor([("lm_head.weight", head.flip(0))])
    return {
        "load": [[load.num_reqs, load.num_waiting_reqs] for load in run(manager.get_load())],
        "is_updated": is_updated,
        "first_after_update": engine.generate(None, GREEDY, PROMPT)["output_ids"][0],
    }


if __name__ == "__main__":
    folder, written_for, place = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    start_up.fork_workers_of_engines()
    options = probing.server_options(probing.save_model(folder / "model"))
    engine = sc.engine(**options, skip_tokenizer_init=True, written_for=written_for)
    facts = {**generation(engine, place), **control(engine, folder)}
    (folder / "facts.json").write_text(json.dumps(facts))
    engine.shutdown()
