"""A server runs the model that its config means, whichever Transformers saved or reads it."""

import pytest
import torch

import sglang_compat as sc
from tests import models
from tests.servers.setup import GREEDY, OPTIONS

pytestmark = pytest.mark.server

BASE = 50.0  # far from each base that SGLang or Transformers falls back to
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.on("0.5.1", "0.5.9", "0.5.10", "0.5.14", "newest")
def test_the_rope_base_survives_transformers_5s_spelling_and_an_override(tmp_path):
    saved = models.with_rope(tmp_path / "saved", rope_parameters={"rope_type": "default", "rope_theta": BASE})  # fmt: skip
    meant = models.with_rope(tmp_path / "meant", rope_theta=BASE, rope_scaling=YARN)
    ids = models.token_ids(1, 12)[0]
    with sc.launch(saved, json_model_override_args={"rope_scaling": YARN}, **OPTIONS) as server:
        reply = server.generate(
            input_ids=ids, sampling_params=GREEDY, return_logprob=True, logprob_start_len=0
        )

    served = torch.tensor([entry[0] for entry in reply["meta_info"]["input_token_logprobs"][1:]])
    logits = models.states(meant, ids)[2]
    expected = logits[:-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0]
    torch.testing.assert_close(served, expected, rtol=0, atol=1e-4)
