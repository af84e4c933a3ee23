"""What `check --fix` writes, given to the real parser and the real import system."""

import runpy
import shlex

import pytest
from sglang.srt import server_args as real

import sglang_compat as sc
from sglang_compat._cli import main
from tests.real.parsing import config_loader, parsed, with_short_names

OLD_FLAGS = (
    "--tp 4 --dp-size 4 --enable-dp-attention --cuda-graph-max-bs 16 --max-loras-per-batch 2"
)
NEW_FLAGS = "--tp 4 --attn-dp-size 4 --cuda-graph-max-bs-decode 16 --max-device-loras=2"
OTHERS = (
    "--disable-cuda-graph --max-total-tokens 4Ki --enable-flashinfer-trtllm-moe --show-time-cost"
)


def assert_meaning(namespace):
    def value(*names):
        return next(namespace[name] for name in names if name in sc.get_release())

    width = (
        namespace["dp_size"] if namespace.get("enable_dp_attention") else namespace["attn_dp_size"]
    )
    assert (width, namespace["tp_size"]) == (4, 4)
    assert value("cuda_graph_max_bs", "cuda_graph_max_bs_decode") == 16
    assert value("max_loras_per_batch", "max_device_loras") == 2
    assert namespace.get("disable_cuda_graph") or namespace["disable_decode_cuda_graph"]
    assert namespace["max_total_tokens"] == 4096
    assert (
        namespace.get("enable_flashinfer_trtllm_moe")
        or namespace["moe_runner_backend"] == "flashinfer_trtllm"
    )


@pytest.mark.parametrize("flags", [OLD_FLAGS, NEW_FLAGS])
def test_a_fixed_script_is_parsed_with_its_meaning(flags, tmp_path):
    script = tmp_path / "serve.sh"
    script.write_text(f"python -m sglang.launch_server --model-path m {flags} \\\n  {OTHERS}\n")
    assert main(["check", "--fix", str(script)]) == 0
    words = shlex.split(script.read_text().replace("\\\n", ""))
    assert_meaning(parsed(words[3:]))


@pytest.mark.parametrize("flags", [OLD_FLAGS, NEW_FLAGS])
def test_a_fixed_config_is_loaded_with_its_meaning(flags, tmp_path, monkeypatch):
    config_loader()
    config = tmp_path / "serve.yaml"
    entries = (
        f"{item.replace('=', ' ').strip()} true".split()[:2]
        for item in f"{flags} {OTHERS}".split("--")[1:]
    )
    config.write_text(
        "".join(f"{key.replace('tp', 'tp-size')}: {value}\n" for key, value in entries)
    )
    assert main(["check", "--fix", str(config)]) == 0
    monkeypatch.setattr(real.ServerArgs, "from_cli_args", lambda namespace: namespace)
    namespace = real.prepare_server_args(["--model-path=m", "--config", str(config)])
    assert_meaning(with_short_names(vars(namespace)))


def test_fixed_imports_import(tmp_path):
    script = tmp_path / "trainer.py"
    script.write_text(
        "from sglang.srt.distributed import get_pp_group\n"
        "from sglang.srt.model_executor.model_runner import LocalSerializedTensor\n"
        "from sglang.srt.patch_torch import monkey_patch_torch_reductions\n"
        "from sglang.srt.utils import set_prometheus_multiproc_dir\n"
        "from sglang.srt.utils.common import broadcast_pyobj\n"
        "from sglang.srt.utils.process_group import init_custom_process_group\n"
    )
    assert main(["check", "--fix", str(script)]) == 0
    names = runpy.run_path(str(script))
    assert sum(callable(names[name]) for name in names if not name.startswith("__")) == 6
