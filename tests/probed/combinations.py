"""What the installed `ServerArgs` turns off for the options that frameworks use, alone and in pairs.

A process has one release, so the answers of a few releases are kept in `combinations.json`.
To record one: `matrix/run --release VERSION -- python -m tests.probed.combinations`.
"""

import functools
import itertools
import json
import os
from pathlib import Path
from unittest import mock

import sglang_compat as sc
from tests import models

FILE = Path(__file__).with_suffix(".json")
REFUSED = "refused"
_DRAFT = {"speculative_algorithm": "EAGLE3", "speculative_num_steps": 3}
FEATURES = {
    "no graphs": {"disable_cuda_graph": True},
    "eagle3": {**_DRAFT, "speculative_eagle_topk": 1, "speculative_num_draft_tokens": 4},
    "eagle3 tree": {**_DRAFT, "speculative_eagle_topk": 2, "speculative_num_draft_tokens": 6},
    "ngram": {"speculative_algorithm": "NGRAM", "speculative_num_draft_tokens": 4},
    "lora": {"enable_lora": True, "max_lora_rank": 8, "lora_target_modules": ["all"]},
    "compile": {"enable_torch_compile": True},
    "deterministic": {"enable_deterministic_inference": True},
    "dp attention": {"enable_dp_attention": True, "dp_size": 2},
    "pipeline": {"pp_size": 2},
    "deepep": {"moe_a2a_backend": "deepep"},
    "host cache": {"enable_hierarchical_cache": True},
    "prefill node": {"disaggregation_mode": "prefill"},
    "decode node": {"disaggregation_mode": "decode"},
    "memory saver": {"enable_memory_saver": True},
    "mixed chunks": {"enable_mixed_chunk": True},
}
SINGLES = [(name,) for name in FEATURES]
PAIRS = [
    (one, other)
    for one, other in itertools.combinations(FEATURES, 2)
    if FEATURES[one].keys().isdisjoint(FEATURES[other])
]


def turned_off(features, written_for=None):
    options = {name: value for each in features for name, value in FEATURES[each].items()}
    return turned_off_by(options, written_for)


def turned_off_by(options, written_for=None):
    """A set of names, or REFUSED."""
    model = models.saved(weights=False)
    options = {"model_path": model, "tp_size": 2, **options}
    if options.get("speculative_algorithm") == "EAGLE3":
        options["speculative_draft_model_path"] = model
    try:
        result = sc.translate(options, env={}, written_for=written_for)
    except sc.UnsupportedError:
        return REFUSED
    return _turned_off(json.dumps(result.kwargs, sort_keys=True))


@functools.cache
def _turned_off(text):
    from tests.probed.test_resolution import resolve

    options = json.loads(text)
    with mock.patch.dict(os.environ):
        try:
            _, state = resolve(options.pop("model_path"), **options)
        except (ValueError, AssertionError):
            return REFUSED
    return off_in(state, options)


def off_in(state, options):
    from tests.probed.test_resolution import graphs

    decode, prefill = graphs(state)
    is_on = {
        "decode graphs": decode,
        "prefill graphs": prefill,
        "overlap": not state.disable_overlap_schedule,
        "radix cache": not state.disable_radix_cache,
        "mixed chunks": state.enable_mixed_chunk or "enable_mixed_chunk" not in options,
        "model's sampling": getattr(state, "sampling_defaults", None) == "model",
    }
    return {name for name, on in is_on.items() if not on}


def recorded(record, features):
    """A pair is in the record only if it is not the sum of its parts."""
    if (answer := record.get(" + ".join(features))) is not None:
        return answer if answer == REFUSED else set(answer)
    parts = [record[name] for name in features]
    return REFUSED if REFUSED in parts else set().union(*parts)


def record_installed():
    record = {}
    for features in SINGLES + PAIRS:
        answer = turned_off(features)
        if features in SINGLES or answer != recorded(record, features):
            record[" + ".join(features)] = answer if answer == REFUSED else sorted(answer)
    return record


def write():
    import gpu_probes

    gpu_probes.import_sglang_on_h100()
    records = {**json.loads(FILE.read_text()), sc.get_release().basis: record_installed()}
    blocks = []
    for release, record in records.items():
        rows = (f"  {json.dumps(name)}: {json.dumps(off)}" for name, off in record.items())
        blocks.append(f'"{release}": {{\n' + ",\n".join(rows) + "\n}")
    FILE.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


if __name__ == "__main__":
    write()
