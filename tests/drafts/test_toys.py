"""A toy must lose its accept length to each fault, or the tests that use it could not fail."""

import pytest

from tests.drafts import serving, toys

pytestmark = [pytest.mark.slow, pytest.mark.on("newest")]
ONE_WRONG_LAYER = [2, 4, 6]
NO_ROPE = {"rope_parameters": None, "rope_scaling": None}
FAULTS = {
    "default layers": (toys.eagle3, {"eagle_config": None}),
    "one layer": (toys.eagle3, {"eagle_config": {"eagle_aux_hidden_state_layer_ids": ONE_WRONG_LAYER}}),
    "one of four layers": (lambda: toys.eagle3(layers=toys.FOUR_LAYERS), {"eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, *ONE_WRONG_LAYER]}}),
    "rope base": (toys.eagle3, {**NO_ROPE, "rope_theta": 1e4}),
    "rope scaling": (lambda: toys.eagle3(rope_factor=2), NO_ROPE),
    "fc_norm": (lambda: toys.eagle3("fc_norm"), {"fc_norm": None}),
    "norm_output": (lambda: toys.eagle3("norm_output"), {"norm_output": None}),
    "norm_before_fc": (lambda: toys.eagle3("norm_before_fc"), {"norm_before_fc": None}),
    "DFlash layer": (toys.dflash, {"dflash_config": {"mask_token_id": 3, "target_layer_ids": ONE_WRONG_LAYER}}),
    "DFlash rope base": (toys.dflash, {**NO_ROPE, "rope_theta": 1e6}),
    "DFlash window": (lambda: toys.dflash(sliding_window=8, is_causal=False), {"layer_types": ["full_attention"]}),
    "DFlash is_causal": (lambda: toys.dflash(is_causal=True), {"is_causal": None}),
}  # fmt: skip


@pytest.mark.parametrize("fault", FAULTS)
def test_a_toy_is_always_right_until_its_config_has_a_fault(fault):
    trained, changes = FAULTS[fault]
    algorithm = "DFLASH" if fault.startswith("DFlash") else "EAGLE3"

    def on_stock_sglang(draft):
        options = serving.options(toys.target(), draft, algorithm)
        with serving.engine({**options, "passthrough": ["speculative_draft_model_path"]}) as engine:
            return serving.accept_length(serving.generate(engine, toys.prompts()))

    assert on_stock_sglang(trained()) == serving.BEST
    assert on_stock_sglang(toys.edited(trained(), **changes)) < 2.5
