"""The calls that load and unload LoRA adapters."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..._base.errors import refusal
from ..._releases import changes
from ..fields import ControlReply
from ..updates import checkpoints, payloads
from ..updates.calls import UpdateCalls
from ..updates.loads import UNCHECKED, server_path
from ..updates.payloads import NamedTensors
from ..updates.with_layer import Origin
from ..waiting import in_thread
from .adapters import Adapter, as_plain, takes_no_tensors

_FROM_TENSORS = "/load_lora_adapter_from_tensors"


class LoraCalls(UpdateCalls):
    async def load_lora_adapter(
        self, name: str, path: str | os.PathLike[str], *, pinned: bool = False
    ) -> ControlReply:
        """Load a PEFT adapter from a folder or a hub id, for `generate(lora_path=name)`.

        It has the same effect as in PEFT. For that, an adapter with `use_rslora`, `rank_pattern`,
        `alpha_pattern`, a regular expression as target, or part of a fused layer is rewritten in
        memory. DoRA, biases, `modules_to_save`, new tokens and wrong shapes are refused. Before
        SGLang 0.5.8, so is an adapter that needs rewriting.
        """
        location, loads = server_path("path", path), await self._loads()
        await self._require_lora()
        if loads.checks_here:
            adapter = await in_thread(partial(_read, location))
            plain = as_plain(adapter, await in_thread(loads.base_weights), self._release)
            if plain is not adapter:
                return await self._send_adapter(name, plain, pinned)
        fields = {"lora_name": name, "lora_path": location, "pinned": pinned}
        return await self._control("/load_lora_adapter", fields)

    async def load_lora_adapter_from_tensors(
        self, name: str, tensors: NamedTensors, config: object, *, pinned: bool = False
    ) -> ControlReply:
        """As `load_lora_adapter`, from `get_peft_model_state_dict` and a `LoraConfig` or dict."""
        adapter = Adapter(dict(payloads.as_pairs(tensors)), _as_json(config))
        loads = await self._loads()
        await self._require_lora()
        if loads.checks_here:
            adapter = as_plain(adapter, await in_thread(loads.base_weights), self._release)
        return await self._send_adapter(name, adapter, pinned)

    async def unload_lora_adapter(self, name: str) -> ControlReply:
        """Wait for the requests that use the adapter, and free its name for a new version."""
        await self._require_lora()
        mark = {"rid": Origin("client", None).rid} if await self._has_layer() else {}
        return await self._control("/unload_lora_adapter", {"lora_name": name, **mark})

    async def _send_adapter(self, name: str, adapter: Adapter, pinned: bool) -> ControlReply:
        if not (await self._requests()).has_route(_FROM_TENSORS):
            raise takes_no_tensors(self._release)
        fields = {"lora_name": name, "config_dict": adapter.config, "pinned": pinned}
        payload = payloads.by_value(adapter.tensors)
        return await self._control(_FROM_TENSORS, {**fields, "serialized_tensors": payload})

    async def _require_lora(self) -> None:
        """SGLang would answer 500, with no reason."""
        options = (await self._loads()).options
        can_share = options.get("enable_dp_attention") and self._release.has(
            changes.LORA_LOADS_WITH_DP_ATTENTION
        )
        if (options.get("dp_size") or 1) > 1 and not can_share:
            message = (
                f"{self._release} cannot load or unload an adapter with dp_size above 1. "
                "Give lora_paths at start-up, or start one server for each replica."
            )
            raise refusal("unsupported", "dp_size", message)


def _read(location: str) -> Adapter:
    try:
        config = json.loads((checkpoints.folder_of(location) / "adapter_config.json").read_bytes())
        return Adapter(checkpoints.tensors_in(location), _as_json(config))
    except (OSError, ValueError, ImportError) as error:
        message = f"Cannot read the adapter {location}, to check it: {error} {UNCHECKED}"
        raise refusal("invalid", "path", message) from error


def _as_json(config: object) -> dict[str, Any]:
    """PEFT's own dict holds a set and enums."""
    given = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(given, Mapping):
        raise refusal("invalid", "config", "config must be PEFT's LoraConfig, or its dict.")
    text = json.dumps(dict(given), default=lambda x: sorted(x) if isinstance(x, set) else str(x))
    return {"peft_type": "LORA", **json.loads(text)}
