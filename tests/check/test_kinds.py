"""Each kind of break is found where it is written, and its working neighbours are left in peace."""

import json

import pytest

L = "python -m sglang.launch_server --model m"
BS, NEW = "--cuda-graph-max-bs", "--cuda-graph-max-bs-decode"
ARGS = "from sglang.srt.server_args import ServerArgs\na = ServerArgs(model_path='m')\n"
RUNNER = "from sglang.srt.model_executor.model_runner import ModelRunner\n"
UE8M0 = "try:\n    from sglang.srt.layers.quantization.fp8_utils import transform_scale_ue8m0 as f\nexcept ImportError:\n"
BY_VERSION = "import sglang\nfrom packaging.version import parse\n"
POST = "import requests, sglang\nrequests.post(f'{url}/%s')"


def notebook(*lines):
    return json.dumps({"cells": [{"cell_type": "code", "source": lines}]}, indent=1)


# The file, its text, the release, and then the line, the severity and a part of the finding.
FOUND = [
    ("a.sh", f'a=(--tp 8)\nif x; then\n  a+=(--dp-size 8 --enable-dp-attention)\nfi\n{L} "${{a[@]}}"', "1.0.1", 3, "error", "--attn-dp-size 8"),
    ("a.sh", f'a="{BS} 8"\n{L} $a', "1.0.1", 1, "error", NEW),
    ("a.sh", f"ssh node <<'EOF'\n{L} {BS} 8\nEOF", "1.0.1", 2, "error", NEW),
    ("a.sh", f"{L} --served-model-name diffusion {BS} 8", "1.0.1", 1, "error", NEW),
    ("a.sh", f'X=${{X:-"}}"}}\n{L} {BS} 8', "1.0.1", 2, "error", NEW),
    ("a.sh", f"python -m sglang.bench_one_batch --batch-size 1 {BS} 8", "0.5.20", 1, "error", NEW),
    ("a.sh", "python -m sglang.bench_serving --num-prompts 1", "1.0.1", 1, "error", "will exit"),
    ("a.sh", f"{L} --num-continuous-decode-steps 4", "1.0.1", 1, "warning", "ignores"),
    ("a.sh", f"{L} --enable-ep-moe", "0.5.3", 1, "error", "will exit"),
    ("a.sh", f"{L} --tp four", "1.0.1", 1, "error", "whole number"),
    ("a.sh", "python train.py --sglang-cuda-graph-max-bs 16", "0.5.15.post1", 1, "warning", "still works"),
    ("a.sh", "python train.py --sglang-mem-fraction-statc 0.7", "1.0.1", 1, "warning", "mem-fraction-static"),
    ("a.sh", "python -m trainer +rollout.engine_kwargs.sglang.cuda_graph_max_bs=32", "1.0.1", 1, "error", "cuda_graph_max_bs_decode"),
    ("a.sh", "curl -X POST http://127.0.0.1:1/start_profile # sglang", "1.0.1", 1, "error", "admin_api_key"),
    ("a.sh", "export SGLANG_NSA_FORCE_MLA=1", "1.0.1", 1, "warning", "no effect"),
    ("a.sh", "export SGLANG_GC_LOG=1", "0.5.20", 1, "warning", "still works"),
    ("a.sh", "export SGLANG_GC_LOG=1", "0.5.21", 1, "error", "silently lost"),
    ("a.sh", "export SGLANG_ENABLE_SPEC_V2=1", "0.5.16", 1, "warning", "no harm"),
    ("a.sh", f"SGL_DG_CACHE_DIR=/a {L}", "0.5.23", 1, "warning", "SGLANG_DG_CACHE_DIR"),
    ("a.sh", 'echo "SGL_DG_CACHE_DIR=/a" >> $GITHUB_ENV', "1.0.1", 1, "error", "SGLANG_DG_CACHE_DIR"),
    ("a.sh", f'echo "{L} {BS} 8" | bash', "1.0.1", 1, "error", NEW),
    ("a.sh", f"if {L} --help | grep -q decode; then\n  true\nelse\n  {L} {BS} 8\nfi", "1.0.1", 4, "warning", "may not run"),
    ("Makefile", f"serve: build\n\t@{L} --tp $(TP) {BS} 8", "1.0.1", 2, "error", NEW),
    ("a.service", f"[Service]\nExecStart=/bin/{L} {BS} 8", "1.0.1", 2, "error", NEW),
    ("a.py", "import ray, sglang\nray.remote(sglang.Engine).options(num_gpus=1).remote(cuda_graph_max_bs=8)", "1.0.1", 2, "error", "cuda_graph_max_bs_decode"),
    ("a.md", f"- ```bash\n  {L}\n  ```\n\n```bash\n{L} {BS} 8\n```", "1.0.1", 6, "error", NEW),
    ("a.yaml", "spec:\n  containers:\n    - command: [python3, -m, sglang.launch_server]\n      args:\n        - --disable-cuda-graph", "1.0.1", 5, "error", "--disable-decode-cuda-graph"),
    ("a.yaml", f"services:\n  s:\n    command: >\n      {L}\n      {BS} 8", "1.0.1", 5, "error", NEW),
    ("a.yaml", "services:\n  s:\n    environment:\n      - SGL_DG_CACHE_DIR=/a", "1.0.1", 4, "error", "SGLANG_DG_CACHE_DIR"),
    ("a.yaml", "env:\n  - name: SGL_DG_CACHE_DIR\n    value: /a", "1.0.1", 2, "error", "SGLANG_DG_CACHE_DIR"),
    ("a.yaml", f"jobs:\n  j:\n    steps:\n      - run: |\n          set -e\n          {L} {BS} ${{{{ matrix.n }}}}", "1.0.1", 6, "error", NEW),
    ("a.yaml", "backend:\n  sglang_config:\n    decode:\n      data-parallel-size: 8\n      enable-dp-attention: true", "1.0.1", 5, "error", "attn-dp-size: 8"),
    ("a.ipynb", notebook("import subprocess\n", f"subprocess.Popen('{L} --disable-cuda-graph')"), "1.0.1", 7, "error", "--disable-cuda-graph"),
    ("a.ipynb", notebook(f"!{L} {BS} 8"), "1.0.1", 6, "error", NEW),
    ("a.py", 'rollout = "--rollout-gpus 8 " "--sglang-cuda-graph-max-bs 16 "', "1.0.1", 1, "error", "add_arguments"),
    ("a.py", 'rollout = (f"--gpus 8 {more}"\n"--sglang-cuda-graph-max-bs 16 ")', "1.0.1", 2, "error", "max-bs-decode"),
    ("a.py", f"from sglang.test.test_utils import popen_launch_server\nmore = ['{BS}', '4']\npopen_launch_server('m', 'u', timeout=60, other_args=more)", "1.0.1", 2, "error", NEW),
    ("a.py", "env = {'env_vars': {'SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK': 'true'}}", "1.0.1", 1, "error", "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK=0"),
    ("a.py", "import sglang\nsglang.Engine(max_loaded_loras=2)", "1.0.1", 2, "warning", "still works"),
    ("a.py", "import sglang\nsglang.Engine(dp_size=2, enable_dp_attention=on)", "1.0.1", 2, "error", "sglang_compat.engine"),
    ("a.py", "import sglang\ntry:\n    sglang.Engine(cuda_graph_max_bs=1)\nexcept TypeError:\n    pass", "1.0.1", 3, "warning", "hides"),
    ("a.py", ARGS + "a.stream_output = True", "0.5.10", 3, "error", "incremental_streaming_output"),
    ("a.py", ARGS + "a.port = 1", "0.5.17", 3, "error", "will raise AttributeError"),
    ("a.py", ARGS + "print(a.enable_dp_attention)", "1.0.1", 3, "error", "sglang_compat.resolved"),
    ("a.py", ARGS + "getattr(a, 'enable_dp_attention', False)", "1.0.1", 3, "warning", "silently gives the default"),
    ("a.py", ARGS + "print(a.page_size)", "0.5.19", 3, "warning", "silently None"),
    ("a.py", ARGS + "a.override('stage', port=1)", "0.5.19", 3, "error", "override"),
    ("a.py", ARGS + "import dataclasses\ndataclasses.fields(ServerArgs)", "1.0.1", 4, "error", "get_release().fields"),
    ("a.py", ARGS + "vars(a)", "0.5.20", 3, "error", "silently"),
    ("a.py", "def f(args):\n    return args.sglang_enable_dp_attention", "1.0.1", 2, "error", "attn_dp_size"),
    ("a.py", UE8M0 + "    f = None", "0.5.4", 2, "error", "silently None"),
    ("a.py", UE8M0 + "    print('slow')", "0.5.4", 2, "warning", "will run"),
    ("a.py", BY_VERSION + "if parse(sglang.__version__) >= parse('0.5.9'):\n    import sglang.srt.patch_torch", "1.0.1", 4, "error", "patch_torch"),
    ("a.py", "if is_old_sglang():\n    import sglang.srt.patch_torch", "1.0.1", 2, "warning", "may not run"),
    ("a.py", "from sglang.srt.entrypoints.engine import _launch_subprocesses as go\ngo(server_args=a)", "0.5.9", 2, "error", "init_tokenizer_manager_func"),
    ("a.py", "from sglang.srt.managers.scheduler import Scheduler\nScheduler(a, p, 0, 0, 0, 0, None)", "0.5.9", 2, "error", "attn_cp_rank"),
    ("a.py", RUNNER + "class R(ModelRunner):\n    def f(self):\n        return self.tp_rank", "1.0.1", 4, "error", "tp_rank"),
    ("a.py", "from sglang.srt.layers import dp_attention as d\nd._ATTN_DP_SIZE = 1\nprint(d._ATTN_DP_SIZE)", "1.0.1", 2, "error", "silently does nothing"),
    ("a.py", "from sglang.srt.function_call.function_call_parser import FunctionCallParser as P\nP(tools=[], tool_call_parser='qwen25')", "1.0.1", 2, "error", "'qwen'"),
    ("a.py", "import sglang\ndef go(a, tool_call_parser='qwen25', *, b=1): pass", "1.0.1", 2, "warning", "'qwen'"),
    ("a.py", "import sglang\nCase(my_tool_call_parser='qwen25', reasoning_parser='mine')", "1.0.1", 2, "warning", "'qwen'"),
    ("a.sh", "train --sglang-tp-size 1 --eval-tool-call-parser qwen25", "1.0.1", 1, "warning", "'qwen'"),
    ("a.py", "from sglang.srt import server_args as m\nmonkeypatch.setattr(m, 'gone', 1)\nmonkeypatch.setattr(m, 'mine', 1, raising=False)", "1.0.1", 2, "error", "No release has it"),
    ("a.py", "import sglang\ndef f(self):\n    return self.model_runner.tp_group, self.model_runner.model", "1.0.1", 3, "warning", "tp_group"),
    ("a.py", POST % "update_weights_from_disk", "1.0.1", 2, "error", "admin_api_key"),
    ("a.py", POST % "update_weights_from_tensor", "0.5.21", 2, "error", "Server.weight_update()"),
    ("a.py", POST % "get_weight_version", "0.5.14", 2, "error", "Server.weight_version()"),
    ("a.py", POST % "flush_cache" + "\nrequests.post(f'http://{host}/flush_cache')\nrequests.post(f'http://{host}/pull_weights')", "0.5.14", 4, "warning", "/pull_weights"),
]  # fmt: skip

FINE = [
    ("a.sh", f'ssh node "SGLANG_ENABLE_JIT_DEEPGEMM=0 {L}"', "1.0.1"),
    ("a.sh", f'ssh node "{L} --tp \\$TP"', "1.0.1"),
    ("a.sh", f"{L} --tp @TP@ --port __PORT__", "1.0.1"),
    ("a.sh", f"sglang-compat serve --model m {BS} 8 --enable-dp-attention", "1.0.1"),
    ("a.sh", "python train.py --sglang-router-port 1 --sglang-tp-size 8", "1.0.1"),
    ("a.md", f"```bash\n{L} --tp <gpus> --port PORT --attention-backend BACKEND [--dp N] ...\n```", "1.0.1"),
    ("a.yaml", f"services:\n  s:\n    image: sglang\n    command: vllm serve m {BS} 8", "1.0.1"),
    ("a.py", "try:\n    from sglang.srt.utils.patch_torch import monkey_patch_torch_reductions\nexcept ImportError:\n    from sglang.srt.patch_torch import monkey_patch_torch_reductions", "1.0.1"),
    ("a.py", "try:\n    from sglang.srt.patch_torch import monkey_patch_torch_reductions\nexcept ImportError:\n    from sglang.srt.utils.patch_torch import monkey_patch_torch_reductions", "1.0.1"),
    ("a.py", UE8M0 + "    f = None", "0.5.9"),
    ("a.py", BY_VERSION + "if parse(sglang.__version__) < parse('0.5.14'):\n    sglang.Engine(cuda_graph_max_bs=1)\nelse:\n    sglang.Engine(cuda_graph_max_bs_decode=1)", "0.5.9"),
    ("a.py", BY_VERSION + "if parse(sglang.__version__) < parse('0.5.14'):\n    sglang.Engine(cuda_graph_max_bs=1)\nelse:\n    sglang.Engine(cuda_graph_max_bs_decode=1)", "1.0.1"),
    ("a.py", ARGS + "if hasattr(a, 'enable_dp_attention'):\n    print(a.enable_dp_attention)", "1.0.1"),
    ("a.py", ARGS + "a.port = 1", "0.5.16"),
    ("a.py", ARGS + "a.port = 1", "0.5.19"),
    ("a.py", ARGS + "import dataclasses\ndataclasses.fields(ServerArgs)", "0.5.19"),
    ("a.py", RUNNER + "class R(ModelRunner):\n    def f(self):\n        return self.tp_rank, self.mine", "0.5.14"),
    ("a.py", RUNNER + "class R(ModelRunner):\n    def f(self):\n        return self.model, self.server_args, self.mine", "1.0.1"),
    ("a.py", "import os, sglang_compat as sc\nos.environ['SGL_DG_CACHE_DIR'] = '/a'\no = dict(cuda_graph_max_bs=1, dp_size=2, enable_dp_attention=True)\nsc.engine(**o)", "1.0.1"),
    ("a.py", "import sglang\no = dict(model_path='m', retries=3, name='n')\no.pop('retries')\ndel o['name']\nsglang.Engine(**o)", "1.0.1"),
    ("a.py", f"print('Start {L} first, then run this with --bench')", "1.0.1"),
    ("a.sh", "sglang serve m --dry-run", "1.0.1"),
    ("a.py", "from sglang.srt.managers.io_struct import AbortReq\nclass Mine(AbortReq):\n    tenant: str = ''\nMine(tenant='a')", "1.0.1"),
    ("a.py", "from sglang.srt.mem_cache.base_prefix_cache import BasePrefixCache\ndef f(cache: BasePrefixCache):\n    cache.dec_lock_ref(1, 2, skip_swa=True)", "0.5.20"),
    ("a.py", "raise ValueError('Do not use --sglang-enable-dp-attention with this model')", "1.0.1"),
    ("a.py", POST % "update_weights_from_disk", "0.5.23"),
    ("a.py", POST % "pull_weights", "1.0.1"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "text", "release", "line", "severity", "part"), FOUND, ids=range(len(FOUND))
)
def test_it_is_found(check, name, text, release, line, severity, part):
    (finding,) = check({name: text}, release=release)["findings"]
    assert (finding["line"], finding["severity"]) == (line, severity)
    assert part in f"{finding['message']} {finding['replacement']}"


@pytest.mark.parametrize(("name", "text", "release"), FINE, ids=range(len(FINE)))
def test_it_is_fine(check, name, text, release):
    assert check({name: text}, release=release)["findings"] == []


def test_a_subclass_in_another_file_has_sglangs_constructor(check):
    files = {
        "runner.py": RUNNER
        + "class Plain(ModelRunner):\n    pass\nclass Own(ModelRunner):\n    def __init__(self, tp_rank): pass\n",
        "use.py": "import sglang\nfrom .runner import Own, Plain\nOwn(tp_rank=0)\nPlain(tp_rank=0, **more)",
    }
    (finding,) = check(files)["findings"]
    assert (finding["line"], "takes no keyword tp_rank" in finding["message"]) == (4, True)


@pytest.mark.parametrize(
    "text",
    [
        f"{L} --api-key hunter2 --enable-dp-attention --dp $(get --token hunter2)",
        f"{L} --api-key -hunter2 {BS} 8",
        f'{L} {BS} "$(curl -u me:hunter2 x)" $(echo hunter2)',
        "SGL_DG_CACHE_DIR=https://me:hunter2@host/a sglang serve",
        "export SGL_DG_CACHE_DIR='https://host/a?key=hunter2'",
        "export SGL_DG_CACHE_DIR=$(vault --token hunter2)",
    ],
)
def test_no_finding_shows_a_secret_from_its_command(check, text):
    report = check({"a.sh": text})
    assert (report["status"], "hunter2" in str(report)) == (1, False)
