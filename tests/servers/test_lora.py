"""LoRA adapters have the effect that PEFT gives them, or are refused."""

import copy
import importlib.util
import json
import sys
from pathlib import Path

import pytest
import torch

import sglang_compat as sc
from tests import models
from tests.servers import extras
from tests.servers.policies import PROMPT, serves, weights
from tests.servers.setup import GREEDY, OPTIONS, bind_two_ranks, free_port, running

pytestmark = [
    pytest.mark.updates,
    pytest.mark.on("0.5.7", "0.5.9", "0.5.14", "0.5.17", "newest"),
]
PATH = models.saved(num_hidden_layers=2)
LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
TAKES_TENSORS = sc.get_release().since("0.5.8")
_SGLANG = Path(importlib.util.find_spec("sglang").origin).parent
_BACKEND = _SGLANG / "srt" / "lora" / "backend" / "torch_backend.py"
# At first, only the backends for a GPU could adapt an embedding.
_HAS_EMBEDDING = TAKES_TENSORS and "def run_lora_a_embedding" in _BACKEND.read_text()
VOCABULARY = ["embed_tokens", "lm_head"] if _HAS_EMBEDDING else ["lm_head"]
LORA = {
    **OPTIONS,
    "enable_lora": True,
    "lora_backend": "torch_native",
    "max_lora_rank": 8,
    "max_loras_per_batch": 2,
    "lora_target_modules": [*LINEAR, *VOCABULARY] if TAKES_TENSORS else LINEAR,
}
KINDS = {
    "plain": {},
    "rslora": {"use_rslora": True},
    "patterns": {
        "rank_pattern": {"k_proj": 8, r"layers\.1\.mlp\.up_proj": 2},
        "alpha_pattern": {"o_proj": 32, "v_proj": 1},
    },
    "parts of fused layers": {"target_modules": ["v_proj", "up_proj"]},
    "one layer": {"layers_to_transform": [1]},
    "a regular expression": {"target_modules": r".*0\.self_attn\.(q|o)_proj"},
    "vocabulary": {"target_modules": ["o_proj", *VOCABULARY]},
}


class Trained:
    """An adapter with random weights, and what PEFT computes with it."""

    def __init__(self, folder, seed=0, base=None, **changes):
        sys.path.append(str(extras.folder_of("peft")))
        import peft

        config = peft.LoraConfig(**{"r": 4, "lora_alpha": 8, "target_modules": LINEAR, **changes})
        reference = copy.deepcopy(models.reference(PATH))
        reference.load_state_dict(base or {}, strict=False)
        model = peft.get_peft_model(reference, config).eval()
        noise = torch.Generator().manual_seed(seed)
        with torch.no_grad():
            for _, parameter in sorted(model.named_parameters()):
                if parameter.requires_grad:
                    parameter.copy_(0.1 * torch.randn(parameter.shape, generator=noise))
            self.logprobs = model(torch.tensor([PROMPT])).logits[0, -1].log_softmax(-1)
        model.save_pretrained(folder)
        self.folder, self.config = folder, model.peft_config["default"]
        self.tensors = peft.get_peft_model_state_dict(model)

    def is_served(self, server, name):
        tokens = list(range(models.VOCABULARY))
        reply = server.generate(
            input_ids=PROMPT,
            sampling_params={**GREEDY, "max_new_tokens": 1},
            return_logprob=True,
            token_ids_logprob=tokens,
            lora_path=name,
        )
        (served,) = reply["meta_info"]["output_token_ids_logprobs"]
        return torch.allclose(torch.tensor([row[0] for row in served]), self.logprobs, atol=2e-3)


@pytest.fixture(scope="module", autouse=True)
def _on_a_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SGLANG_EXTERNAL_MODEL_PACKAGE", "tests.servers.cpu_pinning")
        yield


@pytest.fixture(scope="module")
def at_start(tmp_path_factory):
    return Trained(tmp_path_factory.mktemp("adapter"), seed=9, use_rslora=TAKES_TENSORS)


@pytest.fixture(scope="module")
def server(at_start):
    with sc.launch(PATH, lora_paths=[f"first={at_start.folder}"], **LORA) as server:
        server.timeout = 120
        yield server


def test_an_adapter_from_the_start_up_options(server, at_start):
    assert at_start.is_served(server, "first")
    assert not at_start.is_served(server, None)
    assert serves(server, PATH, {})


@pytest.mark.parametrize("kind", KINDS)
def test_the_effect_is_that_of_peft(server, kind, tmp_path):
    adapter = Trained(tmp_path, **KINDS[kind])
    if not TAKES_TENSORS and kind not in ("plain", "one layer"):
        with pytest.raises(sc.CompatError, match=r"cannot take an adapter|incompatible"):
            server.load_lora_adapter("folder", adapter.folder)
        return
    server.load_lora_adapter(f"{kind} from a folder", adapter.folder)
    assert adapter.is_served(server, f"{kind} from a folder")
    if TAKES_TENSORS:
        server.load_lora_adapter_from_tensors(kind, adapter.tensors, adapter.config)
        assert adapter.is_served(server, kind)


@pytest.mark.skipif(not TAKES_TENSORS, reason="refuses new tokens in other words")
def test_a_tokenizer_beside_the_adapter_may_add_no_new_token(server, tmp_path):
    adapter, file = Trained(tmp_path), tmp_path / "added_tokens.json"
    file.write_text(json.dumps({"<new>": models.VOCABULARY}))
    with pytest.raises(sc.RequestRefusedError, match="add tokens"):
        server.load_lora_adapter("with a tokenizer", tmp_path)
    file.write_text(json.dumps({"<known>": models.VOCABULARY - 1}))
    server.load_lora_adapter("with a tokenizer", tmp_path)
    assert adapter.is_served(server, "with a tokenizer")


def test_a_new_adapter_under_an_old_name_gets_nothing_of_the_old_one(server, tmp_path):
    old = Trained(tmp_path, **KINDS["vocabulary" if TAKES_TENSORS else "plain"])
    server.load_lora_adapter("policy", tmp_path)
    assert old.is_served(server, "policy")
    new = Trained(tmp_path, seed=1)
    with pytest.raises(sc.RequestRefusedError, match="already loaded"):
        server.load_lora_adapter("policy", tmp_path)
    server.unload_lora_adapter("policy")
    with pytest.raises(sc.RequestRefusedError, match="policy"):
        old.is_served(server, "policy")
    server.load_lora_adapter("policy", tmp_path)
    assert new.is_served(server, "policy")
    with pytest.raises(sc.RequestRefusedError, match="unknown"):
        server.unload_lora_adapter("unknown")


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"use_dora": True}, "(?i)dora"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"lora_bias": True}, "lora_bias"),
        ({"r": 16}, "rank"),
        ({"rank_pattern": {"o_proj": 16}}, "rank|cannot take"),
    ],
)
def test_what_sglang_would_serve_wrongly_is_refused(server, changes, text, tmp_path):
    with pytest.raises(sc.CompatError, match=text):
        server.load_lora_adapter("refused", Trained(tmp_path, **changes).folder)
    assert serves(server, PATH, {})


@pytest.mark.skipif(not TAKES_TENSORS, reason="takes no tensors")
def test_wrong_tensors_are_refused_before_a_request_meets_them(server, tmp_path):
    adapter = Trained(tmp_path)
    name = "base_model.model.model.layers.0.self_attn.o_proj.lora_B.weight"
    good = adapter.tensors[name]
    cases = {
        "do not fit": {**adapter.tensors, name: good[:8]},
        "NaN": {**adapter.tensors, name: good * torch.nan},
        "one lora_A and one lora_B": {n: t for n, t in adapter.tensors.items() if n != name},
        "would not apply": {n.replace("model.layers", "visual.layers"): good for n in [name]},
    }
    for text, tensors in cases.items():
        with pytest.raises(sc.RequestRefusedError, match=text):
            server.load_lora_adapter_from_tensors("wrong", tensors, adapter.config)
    server.load_lora_adapter_from_tensors("wrong", adapter.tensors, adapter.config.to_dict())
    assert adapter.is_served(server, "wrong")


def test_the_weights_under_an_adapter_can_be_updated(server, at_start, tmp_path):
    new = weights(PATH, 1)
    expected = Trained(tmp_path, seed=9, base=new, use_rslora=TAKES_TENSORS)
    try:
        server.update_weights_from_tensor(new)
        assert serves(server, PATH, new)
        assert expected.is_served(server, "first")
    finally:
        server.update_weights_from_disk(PATH)


@pytest.mark.slow
@pytest.mark.on("newest")
def test_each_of_two_ranks_gets_its_part(tmp_path):
    bind_two_ranks()
    adapter = Trained(tmp_path, **KINDS["patterns"])
    with sc.launch(PATH, tp_size=2, **LORA) as server:
        server.load_lora_adapter_from_tensors("tensors", adapter.tensors, adapter.config)
        assert adapter.is_served(server, "tensors")


@pytest.mark.slow
@pytest.mark.on("0.5.9", "newest")
def test_a_stock_server_gets_the_same_from_its_client(tmp_path):
    port, options = free_port(), {**LORA, "model_path": PATH, "admin_api_key": "k3y"}
    options = sc.translate({**options, "lora_target_modules": LINEAR, "port": port})
    with running(["-m", "sglang.launch_server", *options.argv], port, tmp_path / "log"):
        server = sc.connect(f"http://127.0.0.1:{port}", admin_api_key="k3y")
        adapter = Trained(tmp_path / "adapter", use_rslora=True, **KINDS["patterns"])
        server.load_lora_adapter("folder", adapter.folder)
        server.load_lora_adapter_from_tensors("tensors", adapter.tensors, adapter.config)
        assert adapter.is_served(server, "folder")
        assert adapter.is_served(server, "tensors")
        # What the rewriting is for.
        scaled = Trained(tmp_path / "scaled", use_rslora=True)
        server.request("/load_lora_adapter", {"lora_name": "raw", "lora_path": str(scaled.folder)})
        assert not scaled.is_served(server, "raw")
        with pytest.raises(sc.UnsupportedError, match="stock"):
            server.update_weights_from_disk(PATH, model="draft")
