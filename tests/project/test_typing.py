"""What a user's type checker makes of the public API."""

import re

from mypy import api

PROGRAM = """
import sglang_compat as sc

with sc.launch_target("m", layers=[1, 2], tp_size=2) as capturing:
    layers: list[int] = capturing.layers
server = sc.launch("m")
one = server.generate(input_ids=[1, 2], sampling_params={"max_new_tokens": 8})
ids: list[int] = one["output_ids"]
texts: list[str] = [reply["text"] for reply in server.generate(text=["a", "b"])]
server.generate(text="a", input_ids=None, stream=False)["meta_info"]["output_token_ids_logprobs"]
server.pause_generation(mode="in_place")
server.update_weights_from_disk("folder", weight_version="7")
server.layers  # wrong
server.pause_generation(mode="inplace")  # wrong
server.release_memory_occupation(["kv"])  # wrong
server.generate(text="a", return_logprobs=True)  # wrong
server.update_weights_from_disk("folder", flush=False)  # wrong
one["meta_info"]["prompt_token"]  # wrong
sc.launch_target("m", method="eagle")  # wrong
sc.load_target("m", method="eagle")  # wrong
"""


def test_mistakes_are_type_errors_and_ordinary_calls_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "program.py").write_text(PROGRAM)
    report, _, _ = api.run(["--strict", "--follow-imports=silent", "program.py"])
    found = {int(line) for line in re.findall(r"^program.py:(\d+): error", report, re.M)}
    lines = enumerate(PROGRAM.splitlines(), start=1)
    assert found == {number for number, line in lines if line.endswith("# wrong")}, report
