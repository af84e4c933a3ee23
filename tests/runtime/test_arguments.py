"""SGLang's flags in a framework's parser."""

import argparse
import copy
import json
import pickle
import sys

import pytest

import sglang_compat as sc
from sglang_compat._releases import catalogue
from tests.builds import server_args_source
from tests.samples import RELEASES


def parser_for(written_for="0.5.15", parser=None, **how):
    parser = parser or argparse.ArgumentParser()
    sc.add_arguments(parser, prefix="sglang-", written_for=written_for, **how)
    return parser


def options(namespace):
    return sc.from_arguments(namespace, prefix="sglang-")


@pytest.mark.parametrize("written_for", RELEASES)
def test_untouched_defaults_are_in_the_namespace_and_not_in_the_options(written_for):
    args = parser_for(written_for).parse_args([])
    fields = sc.get_release(written_for).fields
    held = {n.removeprefix("sglang_"): v for n, v in vars(args).items() if n.startswith("sglang")}
    held = {n: v for n, v in held.items() if not n.endswith("_parallel_size")}
    assert held == {name: None if f.default is ... else f.default for name, f in fields.items()}
    assert options(args) == {}


@pytest.mark.parametrize(
    ("written_for", "line", "attributes", "typed"),
    [
        ("0.5.15", "attn-dp-size=8", {"dp_size": 8, "enable_dp_attention": True}, {"attn_dp_size": 8}),
        ("1.0.1", "enable-dp-attention data-parallel-size=4", {"attn_dp_size": 4, "dp_size": 1}, {"enable_dp_attention": True, "dp_size": 4}),
        ("1.0.1", "dp-size=4 attn-dp-size=4 enable-dp-attention", {"attn_dp_size": 4, "dp_size": 1}, {"dp_size": 4, "attn_dp_size": 4, "enable_dp_attention": True}),
        ("1.0.1", "cuda-graph-max-bs=8 cuda-graph-max-bs=16", {"cuda_graph_max_bs_decode": 16}, {"cuda_graph_max_bs": 16}),
        ("0.5.9", "enable-return-aux-hidden-states tp-size=1", {"tp_size": 1}, {"enable_return_aux_hidden_states": True, "tp_size": 1}),
        ("0.5.9", "chunked-prefill-size=-1", {"chunked_prefill_size": -1}, {"chunked_prefill_size": -1}),
    ],
)  # fmt: skip
def test_the_namespace_holds_the_meaning_of_what_was_typed(written_for, line, attributes, typed):
    args = parser_for(written_for).parse_args([f"--sglang-{word}" for word in line.split()])
    assert {name: getattr(args, f"sglang_{name}") for name in attributes} == attributes
    assert options(args) == typed
    assert options(pickle.loads(pickle.dumps(args))) == typed
    assert options(argparse.Namespace(**json.loads(json.dumps(vars(args))))) == typed


@pytest.mark.parametrize("written_for", ["0.5.9", "0.5.15"])
def test_an_assignment_to_a_long_name_counts(written_for):
    parser = parser_for(written_for)
    args = parser.parse_args(["--sglang-tp-size", "2"])
    args.sglang_tensor_parallel_size = 8
    assert options(args) == {"tp_size": 8}
    args.sglang_tp_size = 4
    with pytest.raises(
        sc.ConflictError, match="sglang_tensor_parallel_size=8 and sglang_tp_size=4"
    ):
        options(args)
    parser.set_defaults(sglang_tensor_parallel_size=8)
    assert options(parser.parse_args([])) == {"tp_size": 8}
    assert options(parser.parse_args(["--sglang-page-size", "4"])) == {"tp_size": 8, "page_size": 4}
    assert options(parser.parse_args(["--sglang-tp-size", "2"])) == {"tp_size": 2}


def test_long_names_exist_where_sglangs_parser_had_them():
    args = parser_for("0.5.13.post1").parse_args(["--sglang-attn-dp-size", "4"])
    assert (args.sglang_data_parallel_size, args.sglang_expert_parallel_size) == (4, 1)
    args.sglang_ep_size = 2
    assert options(args) == {"attn_dp_size": 4, "ep_size": 2}
    assert not hasattr(parser_for("0.5.14").parse_args([]), "sglang_data_parallel_size")


def test_a_long_name_of_the_framework_is_not_sglangs():
    parser = argparse.ArgumentParser()
    parser.add_argument("--replicas", dest="sglang_data_parallel_size", default=3)
    args = parser_for("0.5.9", parser, skip=["tp_size"]).parse_args(["--sglang-dp-size", "2"])
    args.sglang_tensor_parallel_size = 8
    assert (args.sglang_data_parallel_size, options(args)) == (3, {"dp_size": 2})


def test_every_flag_of_every_release_is_known():
    known = parser_for()._option_string_actions
    assert [f for f in catalogue.table("flags") if f"--sglang-{f[2:]}" not in known] == []


def test_defaults_of_the_framework_then_flags_then_assignments():
    parser = parser_for()
    parser.set_defaults(sglang_max_loras_per_batch=2, sglang_page_size=4)
    assert options(parser.parse_args([])) == {"max_loras_per_batch": 2, "page_size": 4}
    args = parser.parse_args(["--sglang-max-device-loras", "3", "--sglang-attn-dp-size", "8"])
    assert options(args) == {"page_size": 4, "max_device_loras": 3, "attn_dp_size": 8}
    args.sglang_dp_size, args.sglang_max_loras_per_batch = 2, 8  # 8 is the default
    expected = {"page_size": 4, "max_loras_per_batch": 8, "dp_size": 2, "enable_dp_attention": True}
    assert options(args) == expected
    assert options(parser.parse_args([])) == {"max_loras_per_batch": 2, "page_size": 4}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tensor-parallel-size=two", "argument --sglang-tensor-parallel-size: it takes a whole number"),
        ("attention-backend=tritn", "argument --sglang-attention-backend: invalid choice: 'tritn'"),
        ("max-loras-per-batch=2 max-device-loras=3", "argument --sglang-max-loras-per-batch and --sglang-max-device-loras: "),
    ],
)  # fmt: skip
def test_errors_are_argparse_errors_that_name_the_flag_as_typed(capsys, line, message):
    words = [f"--sglang-{word}" for word in line.split()]
    with pytest.raises(SystemExit) as exit:
        parser_for().parse_known_args([*words, "--other"])
    assert exit.value.code == 2
    assert message in capsys.readouterr().err
    child = argparse.ArgumentParser(parents=[parser_for()], add_help=False)
    with pytest.raises(sc.CompatError, match=message):
        options(child.parse_args(words))


def test_the_parsers_own_flags_and_skip_win():
    parser = argparse.ArgumentParser()
    parser.add_argument("--sglang-tp-size", default="own")
    parser_for(parser=parser, skip=["--max-device-loras", "config"])
    parser.add_argument("--sglang-config")
    words = ["--sglang-tensor-parallel-size=2", "--sglang-max-loras-per-batch=2"]
    args, unknown = parser.parse_known_args([*words, "--sglang-config=x"])
    assert (args.sglang_tp_size, args.sglang_config, unknown) == ("own", "x", words)
    assert not hasattr(args, "sglang_max_loras_per_batch")
    assert options(args) == {}


def test_help_shows_the_flags_of_written_for():
    text = parser_for().format_help()
    assert "--sglang-enable-dp-attention" in text
    assert "--sglang-attn-dp-size" not in text


def test_a_config_file_lies_under_the_flags(tmp_path):
    (tmp_path / "a.json").write_text('{"page-size": 4, "tp-size": 2}')
    args = parser_for().parse_args(["--sglang-tp-size=4", f"--sglang-config={tmp_path}/a.json"])
    assert options(args) == {"page_size": 4, "tp_size": 4}


def test_the_installed_build_is_the_default_and_is_not_imported(install):
    install("0.5.9", server_args_source("0.5.9", add=["enable_spec_capture"]))
    args = parser_for(None).parse_args([])
    args.sglang_enable_spec_capture = True
    assert options(args) == {"enable_spec_capture": True}
    assert "sglang" not in sys.modules


def test_a_namespace_or_prefix_that_does_not_fit():
    with pytest.raises(sc.CompatError, match="same prefix"):
        sc.from_arguments(parser_for().parse_args([]))
    with pytest.raises(sc.ConflictError, match="already"):
        parser_for(parser=parser_for())


@pytest.mark.parametrize(
    ("skip", "word"),
    [
        ("log_level", "log-level=info"),  # the start of --sglang-log-level-http
        ("dp_size", "attn-dp-size=2"),
        ("tp_size", "enable-ep-moe"),
        ("cuda_graph_max_bs", 'cuda-graph-config={"decode":{"max_bs":2}}'),
    ],
)
def test_a_skipped_option_cannot_be_reached_another_way(capsys, skip, word):
    with pytest.raises(SystemExit):
        parser_for(skip=[skip]).parse_known_args([f"--sglang-{word}"])
    assert "this program sets" in capsys.readouterr().err


def test_skipping_a_switch_keeps_its_option_and_a_typo_warns():
    with pytest.warns(sc.CompatWarning, match="tp_szie"):
        parser = parser_for(skip=["enable_deepep_moe", "tp_szie"])
    args = parser.parse_args(["--sglang-moe-a2a-backend=deepep"])
    assert options(args) == {"moe_a2a_backend": "deepep"}


def test_earlier_defaults_and_assignments_in_any_spelling_count():
    parser = argparse.ArgumentParser()
    parser.set_defaults(sglang_page_size=4, sglang_max_device_loras=3)
    args = parser_for(parser=parser).parse_args(["--sglang-cuda-graph-max-bs=8"])
    assert args.sglang_max_loras_per_batch == 3
    args.sglang_cuda_graph_max_bs, args.sglang_page_size = 4, 8
    expected = {"page_size": 8, "max_device_loras": 3, "cuda_graph_max_bs": 4}
    assert options(args) == expected
    assert options(parser.parse_args(["--sglang-tp-size=2"], args)) == {**expected, "tp_size": 2}


def test_an_assignment_changes_what_the_namespace_showed():
    args = parser_for().parse_args(["--sglang-attn-dp-size=8"])
    args.sglang_enable_dp_attention = False
    assert options(args) == {"dp_size": 8, "enable_dp_attention": False}


def test_a_key_is_only_in_its_attribute(tmp_path):
    (tmp_path / "a.json").write_text('{"api-key": "hunter1", "admin-api-key": "hunter3"}')
    words = ["api-key=hunter2", f"config={tmp_path}/a.json", "tp-size=2"]
    args = parser_for().parse_args([f"--sglang-{word}" for word in words])
    assert options(args) == {"api_key": "hunter2", "admin_api_key": "hunter3", "tp_size": 2}
    args.sglang_api_key = args.sglang_admin_api_key = None
    assert "hunter" not in repr(args)


def test_a_copied_parser_is_its_own_and_a_switch_leaves_a_positional():
    parser = copy.deepcopy(parser_for())
    parser.add_argument("script")
    assert parser.parse_args(["--sglang-enable-strict-thinking", "a.py"]).script == "a.py"


def test_a_flag_that_reads_a_skipped_option_is_refused_unless_the_namespace_can_hold_it(capsys):
    flags = ["--sglang-enable-ep-moe"]
    assert parser_for("0.5.1", skip=["tp_size"]).parse_args(flags).sglang_enable_ep_moe
    with pytest.raises(SystemExit):
        parser_for(skip=["tp_size"]).parse_args(flags)
    assert "--sglang-enable-ep-moe: this program sets tp_size itself" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--sglang-tp-size", "--sglang-api-key"])
def test_a_flag_that_a_subcommand_would_overwrite_is_refused(flag, capsys):
    shared = parser_for(parser=argparse.ArgumentParser(add_help=False))
    parser = argparse.ArgumentParser(parents=[shared])
    parser.add_subparsers().add_parser("rl").add_subparsers().add_parser("train", parents=[shared])
    assert len(options(parser.parse_args(["rl", "train", flag, "2"]))) == 1
    with pytest.raises(SystemExit):
        parser.parse_args([flag, "2", "rl", "train"])
    assert f"put {flag} after the subcommand" in capsys.readouterr().err


def test_a_flag_before_a_subcommand_without_sglangs_flags_counts():
    parser = parser_for()
    parser.add_subparsers().add_parser("train")
    assert options(parser.parse_args(["--sglang-tp-size", "2", "train"])) == {"tp_size": 2}
