"""The first release with a capture hook, for common targets that older ones cannot capture from."""

from __future__ import annotations

from . import get_release

FIRST_WITH_A_HOOK = {
    "BailingMoeV2ForCausalLM": "0.5.9",
    "Gemma3ForCausalLM": "0.5.12",
    "Gemma3ForConditionalGeneration": "0.5.12",
    "Glm4MoeForCausalLM": "0.5.5",
    "GlmMoeDsaForCausalLM": "0.5.9",
    "InklingForConditionalGeneration": "0.5.17",
    "KimiK25ForConditionalGeneration": "0.5.10",
    "KimiK3ForConditionalGeneration": "0.5.17",
    "Lfm2ForCausalLM": "0.5.19",
    "Lfm2MoeForCausalLM": "0.5.19",
    "LongcatFlashForCausalLM": "0.5.6",
    "Qwen3NextForCausalLM": "0.5.9",
    "Qwen3VLForConditionalGeneration": "0.5.11",
    "Qwen3VLMoeForConditionalGeneration": "0.5.11",
    "Qwen3_5ForCausalLM": "0.5.18",
    "Qwen3_5ForConditionalGeneration": "0.5.11",
    "Qwen3_5MoeForCausalLM": "0.5.18",
    "Qwen3_5MoeForConditionalGeneration": "0.5.11",
}


def needed_release(architecture: str) -> str | None:
    """The first release with a hook, if the installed one is known to be too old."""
    first = FIRST_WITH_A_HOOK.get(architecture)
    if first is None or get_release().since(first):
        return None
    return first
