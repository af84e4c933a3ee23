"""What all capture requests of one server or engine share, beside SGLang's tokenizer manager."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._runtime.inspection import wrap_call
from .._runtime.resolution import lookup_in
from .budget import Budget
from .channel import Inbox
from .protocols import TokenizerManager
from .settings import buffer_tokens
from .sinks import SinkChoice
from .spec import Description
from .wire import WEIGHT_VERSION, limits_in

_RESERVED = ("num_reserved_tokens", "reserve_input_token_num")  # a release has one of them


class Service:
    def __init__(self, manager: TokenizerManager, inbox: Inbox, sink: SinkChoice | None) -> None:
        self.manager, self.inbox, self.sink = manager, inbox, sink
        self.description: Description | None = None
        option = lookup_in(manager.server_args)
        self.truncates = bool(option("allow_auto_truncate"))
        # Two, so that a stuck store does not stop the callers who get their states back.
        size = buffer_tokens(option) * max(len(inbox.schedulers), 1)
        self.for_sink, self.for_callers = Budget(size), Budget(size)
        wrap_call(manager, "_create_tokenized_object", self._with_weight_version)

    def describe(self, description: Description) -> Description:
        """With the scheduler's description, once the self-test has passed."""
        manager, limits = self.manager, limits_in(description)
        # SGLang keeps room for a draft's tokens, and for the one token that every prompt generates.
        reserved = sum(getattr(manager, name, 0) for name in _RESERVED) + 1
        longest = min(manager.max_req_input_len, manager.model_config.context_len - reserved) - 1
        window = [limits.window.size] if limits.window else []
        self.limits, self.longest_prompt = limits, min(longest, limits.tokens, *window)
        self.description = {**description, "longest_prompt": self.longest_prompt}
        return self.description

    def _with_weight_version(
        self, create: Callable[..., object], request: Any, *args: object, **kwargs: object
    ) -> object:
        """Only now, after any wait for an update. The scheduler notices each later one."""
        params = request.sampling_params.get("custom_params")
        if isinstance(params, dict) and self.inbox.address.mark in params:
            option = getattr(self.manager, "config_value", lookup_in(self.manager.server_args))
            params[WEIGHT_VERSION] = str(option("weight_version"))
        return create(request, *args, **kwargs)
