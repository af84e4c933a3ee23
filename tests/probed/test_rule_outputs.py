"""What the rules write, given to all of SGLang's checks with a real model's config."""

import pytest

from tests.models import saved
from tests.translated import refused_rewrites, translations

pytestmark = [pytest.mark.runs, pytest.mark.on("0.5.9", "0.5.19", "newest")]
# Right translations that SGLang refuses alone, because they need something else as well.
NEED_MORE = {
    ("attention_backend", "cutedsl_mla"): "a Blackwell GPU",
    ("decode_attention_backend", "cutedsl_mla"): "a Blackwell GPU",
    ("dp_size", 4): "a tp_size that it divides",
    ("ep_join_mode", "recover"): "elastic_ep_backend",
    ("kv_cache_dtype", "fp4_e2m1"): "another attention backend",
    ("kv_cache_dtype", "fp4_mx_block16"): "another attention backend",
    ("mamba_radix_cache_strategy", "extra_buffer"): "a Mamba model",
    ("mamba_radix_cache_strategy", "extra_buffer_lazy"): "a Mamba model",
    ("moe_a2a_backend", "flashinfer"): "another MoE runner",
    ("moe_a2a_backend", "flashinfer_nvlink_one_sided"): "DP attention",
    ("SGLANG_CUTLASS_MOE", "1"): "an FP8 model",
}


def needs_more(result):
    written = {**result.kwargs, **result.env}
    return any(written.get(name) == value for name, value in NEED_MORE)


def test_sglang_resolves_every_rewritten_option():
    results = list(translations(saved(weights=False)))
    complete = [result for result in results if not needs_more(result)]
    assert len(complete) > 300
    assert refused_rewrites(complete) == {}
    assert refused_rewrites(filter(needs_more, results))  # so these checks did run
