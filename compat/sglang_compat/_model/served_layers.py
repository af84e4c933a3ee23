"""Whether this release's server gives a draft the same states that the draft is trained on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._base.errors import refusal, warn
from .._releases import get_release
from .._runtime.symbols import sglang

# The hooks that a server calls. Unlike a target, it does not fall back to any other.
_SERVER_HOOKS = {"eagle3": ("eagle3",), "dflash": ("dflash",), "dspark": ("dspark", "dflash")}


class Serving(NamedTuple):
    """Either the ids for the draft's config, or why there are none."""

    ids: tuple[int, ...] | None
    problem: str = ""

    def layers(self) -> list[int]:
        if self.ids is None:
            raise refusal("unsupported", "layers", self.problem)
        return list(self.ids)


def serving_of(
    method: str,
    hook: str,
    layers: Sequence[int],
    hook_ids: list[int] | None,
    *,
    hook_is_wrong: bool,
    lacks_last_layer: bool,
) -> Serving:
    """Warns if `layers` in the draft's config would be served as other states.

    `hook_ids` make the model's hook capture `layers`, and `hook_is_wrong` if it needed a repair.
    """
    release, trained = get_release(), list(layers)
    has_method = hasattr(sglang("speculative.spec_info.SpeculativeAlgorithm"), method.upper())
    server_hooks = [f"set_{kind}_layers_to_capture" for kind in _SERVER_HOOKS[method]]
    if not has_method or hook not in server_hooks:
        problem = f"{release} cannot serve a {method} draft for this model. Use a newer release."
        return Serving(None, problem)
    if hook_is_wrong:
        problem = (
            f"For this model, a server of {release} gives the draft states that are not its "
            "layers' outputs. This target returns the correct states, so serve the draft on "
            "another release."
        )
    elif lacks_last_layer:
        problem = (
            f"There is no known way to make a server of {release} capture this model's last "
            f"layer. To serve the draft, choose layers below {max(trained)}."
        )
    elif trained != sorted(trained):
        problem = (
            f"A server gives the draft its layers in ascending order, but this target returns "
            f"{trained}. Give layers={sorted(trained)}, or reorder the draft's input weights."
        )
    elif hook_ids is None:
        problem = (
            f"A server of {release} cannot capture the layers {trained} of this model. "
            f"Choose layers that do not start with {trained[0]}."
        )
    else:
        if hook_ids != trained:
            warn(
                f"With {trained} in the draft's config, a server of {release} would capture "
                f"different layers. It needs {hook_ids}, which target.draft_config writes."
            )
        return Serving(tuple(hook_ids))
    warn(problem)
    return Serving(None, problem)
