"""Changes a sample's prompt before its capture: cuts it, or adds the model's answer."""

from __future__ import annotations

from typing import Any

from .._base.errors import refusal
from .prompts import Prompts, Reply
from .spec import LOSS_MASK, Passthrough, Spec


def cut(ids: list[int], spec: Spec, length: int) -> tuple[list[int], Spec]:
    """With every tensor that has an entry for each token."""

    def cut_tensor(tensor: Passthrough) -> Passthrough:
        axis = int(tensor.shape[0] == 1)  # after the batch axis, if there is one
        if tensor.shape[axis : axis + 1] != [len(ids)]:
            return tensor
        shape = [*tensor.shape[:axis], length, *tensor.shape[axis + 1 :]]
        size = len(tensor.data) // len(ids) * length
        return tensor._replace(data=tensor.data[:size], shape=shape)

    return ids[:length], spec._replace(passthrough=list(map(cut_tensor, spec.passthrough)))


async def with_answer(
    prompts: Prompts, ids: list[int], spec: Spec, sampling: dict[str, Any]
) -> tuple[list[int], Spec, Reply]:
    """The whole text is captured in a prefill of its own, which costs little beside decoding.

    States from decoding would be hidden by CUDA graphs, and mixed with those of rejected drafts.
    """
    longest = prompts.service.longest_prompt
    others = {tensor.name: tensor for tensor in spec.passthrough}
    mask = others.pop(LOSS_MASK, Passthrough(LOSS_MASK, [0] * len(ids), [1, len(ids)], "int64"))
    if mask.shape != [1, len(ids)]:
        raise refusal("invalid", LOSS_MASK, f"{LOSS_MASK} must have the shape [1, {len(ids)}].")
    if len(ids) >= longest:
        message = (
            f"The prompt has {len(ids)} tokens, which leaves no room for an answer. Shorten it."
        )
        raise refusal("invalid", "input_ids", message)
    most = min(spec.generate, longest - len(ids))
    reply = await prompts.generate(ids, {"temperature": 0, **sampling, "max_new_tokens": most})
    answer = [] if "error" in reply else list(reply["output_ids"])
    mask = mask._replace(data=mask.data + [1] * len(answer), shape=[1, len(ids) + len(answer)])
    return ids + answer, spec._replace(passthrough=[*others.values(), mask]), reply
