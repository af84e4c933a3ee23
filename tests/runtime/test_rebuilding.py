"""`options_of` and `replace` on stand-in trees. tests/probed has them on the real releases."""

import dataclasses
import importlib
import os

import pytest

import sglang_compat as sc
from sglang_compat._releases.inspection import installed
from tests.builds import server_args_source
from tests.samples import single_inputs


@pytest.fixture
def on(install):
    return lambda version: install(version, server_args_source(version))


def meaning(args):
    fields = {field.name: getattr(args, field.name) for field in dataclasses.fields(args)}
    return fields, {n: v for n, v in os.environ.items() if n[:3] == "SGL" and "COMPAT" not in n}


@pytest.mark.parametrize("version", ["0.5.1", "0.5.9", "1.0.1"])
@pytest.mark.exhaustive
def test_every_rules_input_survives_a_rebuild(on, version):
    on(version)
    start, rebuilt = {"PATH": os.environ["PATH"]}, 0
    first_of_each = {(*options, *env): (options, env) for options, env in [*single_inputs()][::-1]}
    for options, env in first_of_each.values():
        os.environ.clear()
        os.environ.update(start, **env)
        try:
            args = sc.server_args(model_path="m", **options)
        except sc.CompatError:
            continue
        expected = meaning(args)
        assert meaning(sc.server_args(**sc.options_of(args))) == expected, (options, env)
        assert meaning(sc.replace(args)) == expected, (options, env)
        rebuilt += 1
    assert rebuilt > 100


def test_options_of_has_every_option_and_shares_nothing(on):
    on("0.5.9")
    args = sc.server_args(model_path="m", cuda_graph_bs_decode=[1, 2])
    options = sc.options_of(args)
    assert options == dataclasses.asdict(args)
    options["cuda_graph_bs"].append(3)
    assert args.cuda_graph_bs == sc.options_of(args)["cuda_graph_bs"] == [1, 2]
    args.cuda_graph_bs.append(4)
    assert sc.replace(args).cuda_graph_bs == [1, 2, 4]


def test_a_variable_that_became_an_option_is_kept_in_another_environment(on):
    on("0.5.18")
    os.environ["SGLANG_CUTLASS_MOE"] = "1"
    args = sc.server_args(model_path="m")
    del os.environ["SGLANG_CUTLASS_MOE"]
    assert sc.server_args(model_path="m").moe_runner_backend == "auto"
    assert sc.replace(args).moe_runner_backend == "cutlass"


def test_what_was_dropped_stays_dropped_and_changes_are_checked(on):
    on("0.5.9")
    args = sc.server_args(model_path="m", strict=False, tp_sise=2)
    assert sc.replace(args, port=1).port == 1
    with pytest.raises(sc.UnknownOptionError, match="tp_size"):
        sc.replace(args, tp_sise=2)


def test_a_subclass_and_a_passthrough_value_are_kept(on):
    on("0.5.9")
    base = importlib.import_module("sglang.srt.server_args").ServerArgs
    subclass = dataclasses.make_dataclass("Mine", [("shards", int, 1)], bases=(base,))
    assert sc.replace(subclass(model_path="m", shards=2), port=1) == subclass(
        model_path="m", shards=2, port=1
    )
    args = sc.server_args(model_path="m", dtype="fp4", passthrough=iter(["dtype"]))
    assert sc.replace(sc.replace(args)).dtype == "fp4"


def test_an_assignment_by_another_releases_name_is_translated(on):
    on("1.0.1")
    args = sc.server_args(model_path="m", dp_size=2, max_device_loras=2)
    args.enable_dp_attention, args.max_loras_per_batch = True, 4
    for new in (sc.replace(args), sc.server_args(**sc.options_of(args))):
        assert (new.attn_dp_size, new.dp_size, new.max_device_loras) == (2, 1, 4)
    assert sc.replace(sc.replace(args, max_device_loras=8)).max_device_loras == 8
    args.enable_double_sparsity = True
    with pytest.raises(sc.UnsupportedError, match="enable_double_sparsity"):
        sc.replace(args)


def test_other_objects_and_another_releases_server_args_are_refused(on):
    on("0.5.9")
    for function in (sc.options_of, sc.replace):
        with pytest.raises(sc.CompatError, match="takes a ServerArgs, not dict"):
            function({"model_path": "m"})
    args = sc.server_args(model_path="m")
    importlib.import_module("sglang").__version__ = "0.5.9.post1"
    installed._inspect.cache_clear()
    with pytest.raises(sc.CompatError, match=r"built for SGLang 0\.5\.9, but"):
        sc.replace(args)


@pytest.mark.parametrize(
    ("version", "options", "written_for", "expected"),
    [
        ("1.0.1", {"attention_backend": "dsa"}, "0.5.9", "nsa"),
        ("0.5.9", {"attention_backend": "nsa"}, "1.0.1", "dsa"),
        ("0.5.23", {"disaggregation_decode_host_receive_threshold": 1.0}, "0.5.21", 0),
    ],
)
def test_resolved_gives_the_value_that_written_for_has(on, version, options, written_for, expected):
    on(version)
    (name,) = options
    args = sc.server_args(model_path="m", **options)
    assert sc.resolved(args, name, written_for=written_for) == expected
    assert sc.resolved(args, name) == options[name]


def test_resolved_refuses_a_value_that_written_for_would_misread(on):
    on("0.5.23")
    name = "disaggregation_decode_host_receive_threshold"
    with pytest.raises(sc.UnsupportedError, match=r"0\.5\.21 has no value"):
        sc.resolved(sc.server_args(model_path="m", **{name: 0.0}), name, written_for="0.5.21")
