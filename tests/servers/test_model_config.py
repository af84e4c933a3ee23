"""A server runs the model that its config means, whichever Transformers saved or reads it."""

import json
import shutil

import pytest
import torch

import sglang_compat as sc
from tests import chats, models
from tests.servers.setup import GREEDY, OPTIONS

pytestmark = pytest.mark.server

BASE = 50.0  # far from each base that SGLang or Transformers falls back to
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
WINDOW = 24
ON_EACH_SIDE = pytest.mark.on("0.5.1", "0.5.9", "0.5.10", "0.5.14", "newest")


def assert_same_logprobs(server, meant, length=12):
    ids = models.token_ids(1, length)[0]
    one_token = {**GREEDY, "max_new_tokens": 1}
    reply = server.generate(
        input_ids=ids, sampling_params=one_token, return_logprob=True, logprob_start_len=0
    )
    served = torch.tensor([entry[0] for entry in reply["meta_info"]["input_token_logprobs"][1:]])
    logits = models.states(meant, ids)[2]
    expected = logits[:-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    torch.testing.assert_close(served, expected, rtol=0, atol=1e-4)


@ON_EACH_SIDE
def test_the_rope_survives_transformers_5s_spelling_and_an_override(tmp_path):
    saved = models.with_rope(tmp_path / "saved", rope_parameters={"rope_type": "default", "rope_theta": BASE})  # fmt: skip
    scaling = {**YARN, "attention_factor": 1.5}
    meant = models.with_rope(tmp_path / "meant", rope_theta=BASE, rope_scaling=scaling)
    with sc.launch(saved, json_model_override_args={"rope_scaling": scaling}, **OPTIONS) as server:
        assert_same_logprobs(server, meant)


@pytest.mark.slow
@pytest.mark.on("0.5.9", "newest")
def test_yarns_two_weights_give_the_gain_of_transformers(tmp_path):
    path = models.with_rope(
        tmp_path / "model", rope_scaling={**YARN, "mscale": 1.0, "mscale_all_dim": 1.0}
    )
    with sc.launch(path, **OPTIONS) as server:
        assert_same_logprobs(server, path)


@pytest.mark.parametrize(
    ("architecture", "changes", "cause"),
    [
        pytest.param("Phi3", {"sliding_window": WINDOW}, "sliding window", marks=ON_EACH_SIDE),
        pytest.param("Gemma3", {"sliding_window": WINDOW, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}, "attention_backend='triton'", marks=pytest.mark.on("0.5.9", "0.5.10", "0.5.11")),
        pytest.param("Llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}, "max_position_embeddings": WINDOW}, "dynamic rope", marks=[pytest.mark.slow, ON_EACH_SIDE]),
    ],
)  # fmt: skip
def test_a_request_is_right_up_to_a_limit_and_fails_beyond_it(
    tmp_path, architecture, changes, cause
):
    path = models.with_rope(tmp_path / "model", architecture, **changes)
    prompt = models.token_ids(1, WINDOW - 3)[0].tolist()
    with sc.launch(path, **OPTIONS) as server:
        assert_same_logprobs(server, path, WINDOW)
        fits = server.generate(input_ids=prompt, sampling_params=GREEDY)
        assert fits["meta_info"]["completion_tokens"] == 4
        for ids in ([*prompt, 7], [*prompt, 7, 8, 9, 10]):
            with pytest.raises(sc.ServerError, match=cause):
                server.generate(input_ids=ids, sampling_params=GREEDY)
        with pytest.raises(sc.ServerError, match=cause):
            list(server.stream(input_ids=[*prompt, 7], sampling_params=GREEDY))

        first = fits["output_ids"][-4]
        stops = {"temperature": 0, "max_new_tokens": 40, "stop_token_ids": [first]}
        assert server.generate(input_ids=prompt, sampling_params=stops)["meta_info"]["completion_tokens"] == 1  # fmt: skip


@pytest.mark.on("0.5.1", "0.5.9", "0.5.10")
def test_a_tokenizer_that_transformers_5_saved_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = shutil.copytree(models.saved(vocab_size=320), tmp_path / "model")
    tokenizer = chats.tokenizer()
    tokenizer.save_pretrained(path)
    file, text = path / "tokenizer_config.json", "<|open|>Why?"
    saved = {"tokenizer_class": "TokenizersBackend", "extra_special_tokens": ["<|open|>"]}
    file.write_text(json.dumps(saved))
    with sc.launch(path, **{**OPTIONS, "skip_tokenizer_init": False}) as server:
        reply = server.generate(
            text=text, sampling_params=GREEDY, return_logprob=True, logprob_start_len=0
        )

    assert [entry[1] for entry in reply["meta_info"]["input_token_logprobs"]] == tokenizer.encode(
        text
    )
    assert json.loads(file.read_text()) == saved
