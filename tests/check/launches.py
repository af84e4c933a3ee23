"""Runs small programs against stubs that record what they launch, and says what that means.

The meaning is worked out here by hand, so that it does not depend on the rules under test.
"""

import builtins
import shlex
import subprocess
from types import SimpleNamespace

STALE = {
    "enable_dp_attention",
    "enable_ep_moe",
    "cuda_graph_max_bs",
    "disable_cuda_graph",
    "SGL_DG_CACHE_DIR",
    "SGL_ENABLE_JIT_DEEPGEMM",
}
_VARIABLES = ("DG_CACHE_DIR", "ENABLE_JIT_DEEPGEMM")
_SHORT = {"tp": "tp_size", "dp": "dp_size", "model": "model_path"}
_STUB = r"""
python() {
  local name
  for name in $(compgen -e SGL); do printf '%s\0' "$name=${!name}"; done
  printf '%s\0' "$@" END
}
export -f python
"""


def options_in(words):
    """Variables, flags and their values. A later one replaces an earlier one."""
    options, name = {}, "program"
    for word in words:
        if word.startswith("--"):
            name = word[2:].replace("-", "_")
            name = _SHORT.get(name, name)
            options[name] = True
        elif word.startswith("SGL"):
            variable, _, value = word.partition("=")
            options[variable] = value
        else:
            earlier = options.get(name, True)
            options[name] = word if earlier is True else f"{earlier} {word}"
    return options


def meaning(options):
    rest = {name: str(value) for name, value in options.items() if value is not False}
    if rest.pop("enable_dp_attention", None) and "dp_size" in rest:
        rest["attn_dp_size"] = rest.pop("dp_size")
    if rest.pop("enable_ep_moe", None):
        rest["ep_size"] = rest.get("tp_size", "1")
    if rest.pop("disable_cuda_graph", None):
        rest.update(disable_decode_cuda_graph="True", disable_prefill_cuda_graph="True")
    renames = {"cuda_graph_max_bs": "cuda_graph_max_bs_decode"}
    renames.update({f"SGL_{name}": f"SGLANG_{name}" for name in _VARIABLES})
    for old, new in renames.items():
        if old in rest:
            rest[new] = rest.pop(old)
    return {name: value for name, value in rest.items() if (name, value) != ("ep_size", "1")}


def run_shell(text, wide):
    script = f"{_STUB}\nWIDE={'1' if wide else ''}\n{text}"
    done = subprocess.run(
        ["bash", "--norc", "-c", script],
        capture_output=True,
        env={"PATH": "/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        check=False,
    )
    assert done.stderr == b""
    return [
        options_in(launch.split("\0")[:-1]) for launch in done.stdout.decode().split("END\0")[:-1]
    ]


def run_python(text, wide):
    launches, environ = [], {}

    def launch(command, env=None):
        words = shlex.split(command) if isinstance(command, str) else command
        launches.append({**(environ if env is None else env), **options_in(words)})

    def engine(**options):
        launches.append({**environ, **options})
        return SimpleNamespace(**options)

    stubs = {
        "os": SimpleNamespace(environ=environ, system=launch),
        "subprocess": SimpleNamespace(run=launch),
        "sglang": SimpleNamespace(Engine=engine),
        "sglang.srt.server_args": SimpleNamespace(ServerArgs=engine),
    }

    def load(name, *arguments):
        return stubs[name] if name in stubs else __import__(name, *arguments)

    exec(text, {"__builtins__": {**vars(builtins), "__import__": load}, "WIDE": wide})
    return launches


def assert_same_launches(kind, before, after, is_clean):
    """`is_clean`: the check has nothing left to report."""
    run = run_shell if kind == "shell" else run_python
    for wide in (False, True):
        old, new = run(before, wide), run(after, wide)
        assert list(map(meaning, new)) == list(map(meaning, old)), after
        if is_clean:
            assert all(STALE.isdisjoint(launch) for launch in new), after
