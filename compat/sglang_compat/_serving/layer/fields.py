"""Translates the requests and replies of every caller, beside the tokenizer manager."""

from __future__ import annotations

import base64
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cache, partial
from typing import Any

from ..._base.errors import refusal
from ..._client.chunks import SHAPE_KEY
from ..._client.translation.replies import Replies, Vocabulary
from ..._client.translation.requests import CLIENT_HEADER, PREFERRED, SAMPLING, Translator
from ..._client.translation.streams import Reshaper, only_new
from ..._releases import changes, get_release, named_release, routes
from ..._releases import fields as table
from ..._runtime.inspection import parameters, wrap_call
from ..._runtime.resolution import lookup_in
from ..._runtime.symbols import sglang
from .fields_calls import adapt_manager, adapted, extra_fields
from .updates import Updates

_ATTRIBUTE = "sglang_compat_fields"
# These routes build their replies from the manager's, so they need the release's own.
_OTHER_APIS = ("/v1/", "/api/", "/invocations")

Answer = dict[str, Any]
Answers = AsyncGenerator[Any, None]
Step = Callable[[Answer, int], None]  # changes an answer, given its place in the batch


class Fields:
    def __init__(self, manager: Any, written_for: str | None, updates: Updates | None) -> None:
        self.updates = updates
        self._manager, self._release, self._written_for = manager, get_release(), written_for
        self._option = cache(lookup_in(manager.server_args))
        self._translator_for = cache(self._new_translator)
        self._vocabulary = Vocabulary(manager.tokenizer, _end_tokens(manager))
        sampling = parameters(sglang("sampling.sampling_params.SamplingParams"))
        self._own_names = {SAMPLING, *(routes.SAMPLING_PREFIX + name for name in sampling)}
        setattr(manager, _ATTRIBUTE, self)
        wrap_call(manager, "generate_request", self._generate)
        adapt_manager(manager)
        self._sent_as_new = only_new(self._release, self._option)
        skips_chunks = not self._release.has(changes.STREAM_CAN_SEND_NEW_TEXT)
        if skips_chunks and "output_ids" in self._sent_as_new:
            wrap_call(manager, "_wait_one_response", _with_skipped_ids)

    @staticmethod
    def of(manager: object) -> Fields | None:
        return getattr(manager, _ATTRIBUTE, None)

    def translator(self, request: object) -> Translator:
        """A client of ours may have a `written_for` of its own."""
        asked = getattr(request, "headers", {}).get(CLIENT_HEADER)
        return self._translator_for(named_release(asked).basis if asked else self._written_for)

    def _new_translator(self, written_for: str | None) -> Translator:
        source = named_release(written_for, "written_for") if written_for else None
        return Translator(self._release, source, self._option, has_repairs=True)

    def _generate(
        self, generate: Callable[..., Answers], obj: Any, request: object = None
    ) -> Answers:
        for name, value in extra_fields.get({}).items():
            setattr(obj, name, value)
        translator, scope = self.translator(request), getattr(request, "scope", {})
        route = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if route.startswith(_OTHER_APIS):
            if isinstance(obj.sampling_params, dict):  # the caller's own fields are checked by now
                obj.sampling_params = translator.without_ignored(obj.sampling_params)
            steps = self._steps_for_other_api(obj, route)
        else:
            self._fit(obj, translator)
            steps = self._steps(obj, request, translator)
        return _translated(generate(obj, request), steps)

    def _fit(self, obj: Any, translator: Translator) -> None:
        translator.check(translator.with_preferred(vars(obj)), by_layer=True)
        fields = translator.without_missing(
            table.GENERATE, {SAMPLING: obj.sampling_params}, lambda _, name: name in self._own_names
        )
        obj.sampling_params = fields[SAMPLING]

    def _steps_for_other_api(self, obj: Any, route: str) -> list[Step]:
        steps: list[Step] = [lambda answer, _: Replies.add_names(answer["meta_info"])]
        fault = table.NEEDS_WHOLE_TEXT.get(route)
        if fault and self._release.has(fault) and getattr(obj, "stream", False):
            reshaper = Reshaper(self._sent_as_new, self._sent_as_new - {"text"})
            steps.append(lambda chunk, _: reshaper.reshape(chunk))
        return steps

    def _steps(self, obj: Any, request: object, translator: Translator) -> list[Step]:
        source, fields = translator.written_for, translator.with_preferred(vars(obj))
        steps: list[Step] = [Replies(self._release, source, fields, self._vocabulary).translate]
        # Our client cuts the chunks itself, so it needs no other shape.
        is_cut_later = CLIENT_HEADER in getattr(request, "headers", {})
        if source and getattr(obj, "stream", False) and not is_cut_later:
            reshaper = Reshaper(self._sent_as_new, only_new(source, self._option))
            if reshaper.changed:
                steps.append(lambda chunk, _: reshaper.reshape(chunk))
                steps.append(lambda chunk, _: chunk.update({SHAPE_KEY: source.basis}))
        if getattr(obj, "return_routed_experts", False):
            start = 0
            if self._release.has(table.EXPERTS_START.fault):  # a patched build might read it
                start, obj.routed_experts_start_len = obj.routed_experts_start_len or 0, 0
            has_no_json = request is None and self._manager.tokenizer is None
            as_tensor = has_no_json and (source or self._release).has(table.EXPERTS_ARE_A_TENSOR)
            steps.append(partial(self._convert_experts, start, as_tensor))
        return steps

    def _convert_experts(self, start: int, as_tensor: bool, answer: Answer, _: int) -> None:
        import numpy
        import torch

        meta = answer["meta_info"]
        experts = meta.get("routed_experts")
        if experts is None or (not start and isinstance(experts, str) != as_tensor):
            return
        if not -1 <= start <= meta["prompt_tokens"]:
            name = table.EXPERTS_START.name
            raise refusal("invalid", name, f"{name} must lie between -1 and the prompt's length.")
        if isinstance(experts, str):
            config = self._manager.model_config.hf_text_config
            values = numpy.frombuffer(base64.b64decode(experts), dtype=numpy.int32)
            shape = (-1, config.num_hidden_layers, config.num_experts_per_tok)
            experts = torch.tensor(values.reshape(shape))
        rows = experts[meta["prompt_tokens"] - 1 if start == -1 else start :]
        meta["routed_experts"] = (
            rows if as_tensor else base64.b64encode(rows.numpy().tobytes()).decode()
        )


def check_preferred(server_args: object, written_for: str | None) -> None:
    """Before the model loads, since a server's own health checks would be refused too."""
    source = named_release(written_for) if written_for else None
    # Whether a penalty lags is known only once the options are resolved.
    options = {PREFERRED: getattr(server_args, PREFERRED, None), "disable_overlap_schedule": True}
    translator = Translator(get_release(), source, options.get)
    translator.check(translator.with_preferred({}))


def adapt_engine(engine: Any) -> None:
    if fields := Fields.of(engine.tokenizer_manager):  # the other nodes have no manager
        for name in table.REORDERED_METHODS:
            setattr(engine, name, adapted(getattr(engine, name), fields.translator(None)))


async def _translated(replies: Answers, steps: list[Step]) -> Answers:
    async with aclosing(replies):
        async for reply in replies:
            for index, answer in enumerate(reply if isinstance(reply, list) else [reply]):
                if isinstance(answer, dict) and "meta_info" in answer:  # not a health check's
                    for step in steps:
                        step(answer, index)
            yield reply


async def _with_skipped_ids(
    wait: Callable[..., Answers], obj: Any, state: Any, *more: object
) -> Answers:
    """A busy server sends only the last of the chunks that wait, and starts a new list."""
    waiting = state.out_list
    async with aclosing(wait(obj, state, *more)) as chunks:
        async for chunk in chunks:
            # The reply to an abort in the queue has no prompt_tokens.
            if getattr(obj, "stream", False) and chunk["meta_info"].get("prompt_tokens"):
                chunk["output_ids"] = [token for each in waiting for token in each["output_ids"]]
            waiting = state.out_list
            yield chunk


def _end_tokens(manager: Any) -> set[int]:
    tokenizer = manager.tokenizer
    tokens = {
        *(manager.model_config.hf_eos_token_id or ()),
        *(getattr(tokenizer, "additional_stop_token_ids", None) or ()),
        getattr(tokenizer, "eos_token_id", None),
    }
    return {token for token in tokens if token is not None}
