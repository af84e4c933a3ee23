"""Translated variables, as the real release reads them."""

import importlib
import os
import runpy
import warnings
from pathlib import Path

import pytest
import sglang

import sglang_compat as sc
from sglang_compat._options.rules import RULES, text
from sglang_compat._options.rules.setting import Context
from sglang_compat._options.rules.single_value import SingleValue
from tests.probed.test_resolution import needs, resolve
from tests.samples import single_inputs

pytestmark = pytest.mark.runs
SRT = Path(sglang.__file__).parent / "srt"


class Environment(dict):
    def items(self):
        """Like the real one, it may be written to while it is walked."""
        return list(super().items())


def test_the_deep_gemm_cache_is_where_the_old_name_said():
    (path,) = SRT.glob("layers/**/deep_gemm_wrapper/compile_utils.py")
    module = ".".join(path.relative_to(SRT.parents[1]).with_suffix("").parts)
    importlib.import_module(module)
    runpy.run_path(str(path))  # the fixtures restore what its first import set
    assert os.environ["DG_JIT_CACHE_DIR"] == "/cache/of/deep-gemm"


def test_the_imbalance_check_is_off():
    if sc.get_release().since("0.5.7"):
        from sglang.srt.environ import envs

        assert envs.SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK.get() is False
    else:
        from sglang.srt.utils import get_bool_env_var

        name = "SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK"
        assert f'get_bool_env_var("{name}")' in (SRT / "model_executor/model_runner.py").read_text()
        assert get_bool_env_var(name)


def test_every_variable_has_its_meaning_after_sglangs_own_copying(monkeypatch):
    needs("0.5.3")
    release, checked = sc.get_release(), 0
    program = compile((SRT / "environ.py").read_text(), "environ.py", "exec")
    for _, env in single_inputs():
        rule = RULES.get(next(iter(env), None))
        try:
            result = sc.translate({}, env=env)
        except sc.UnsupportedError:
            continue
        if not isinstance(rule, SingleValue) or not any(map(release.reads, result.env)):
            continue
        monkeypatch.setattr(os, "environ", Environment(result.env))
        fresh = {"__name__": "environ"}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exec(program, fresh)
        ((name, written),) = result.env.items()
        declared = getattr(fresh["envs"], name, None)
        kind = rule.variable_type(name)
        read = declared.get() if declared is not None else text.parse(name, os.environ[name], kind)
        meant = rule.read(env, Context(release, release, None, env))
        assert rule.spellings[name].read(read) == meant, (env, written)
        monkeypatch.undo()
        checked += 1
    assert checked > 50


def test_no_translated_environment_stops_start_up(monkeypatch):
    needs("1.0.1")
    from sglang.srt.arg_groups.validation_hook import validate_removed_options
    from sglang.srt.environ import REMOVED_ENVS, validate_env_values
    from sglang.srt.server_args import ServerArgs

    names = [*REMOVED_ENVS, "SGL_DG_CACHE_DIR", "SGL_LOG_GC", "SGL_TIMEOUT_KEEP_ALIVE"]
    refused = []
    for name in names:
        monkeypatch.setattr(os, "environ", {name: "1"})
        with pytest.raises(ValueError, match="removed"):
            validate_removed_options(ServerArgs(model_path="dummy"))
        try:
            result = sc.translate({"model_path": "dummy"}, env={name: "1"})
        except sc.UnsupportedError:
            refused.append(name)
            continue
        monkeypatch.setattr(os, "environ", result.env)
        validate_removed_options(ServerArgs(**result.kwargs))
        validate_env_values()
    monkeypatch.undo()
    assert refused == ["SGLANG_DISAGGREGATION_SAMPLING_MASK_MAX_TOKENS"]


def test_a_builder_removes_the_names_that_the_release_refuses():
    os.environ["SGL_FORCE_SHUTDOWN"] = "1"
    resolve()
    assert ("SGL_FORCE_SHUTDOWN" in os.environ) != sc.get_release().since("1.0.1")
