"""What programs are written against. A change here must keep them working: see docs/options.md."""

import inspect
import pickle

import pytest

import sglang_compat as sc
from sglang_compat._cli import _parser

SHARED = "written_for=None, passthrough=(), strict=True"
STARTING = f"{SHARED}, worker_extension=None"
SIGNATURES = {
    "translate": f"(kwargs=None, *, argv=None, env=None, release=None, {SHARED})",
    "adapt_sglang_server_args_kwargs": "(kwargs)",
    "get_release": "(version=None)",
    "apply_env": "(*, written_for=None)",
    "server_args": f"(*, {SHARED}, **options)",
    "engine": f"(model_path=None, *, server_args=None, {STARTING}, **options)",
    "add_arguments": "(parser, *, prefix='', written_for=None, skip=())",
    "from_arguments": "(namespace, *, prefix='')",
    "merge_options": "(*layers, written_for=None)",
    "options_of": "(args)",
    "replace": "(args, /, **changes)",
    "resolved": "(args, name, *, written_for=None)",
    "load_target": f"(model_path, *, method='eagle3', layers=None, num_draft_layers=None, tp_group=None, {SHARED}, **options)",
    "launch": f"(model_path=None, *, timeout=600, {STARTING}, **options)",
    "connect": "(url, *, api_key=None, admin_api_key=None, timeout=600, checkpoint=None, written_for=None)",
    "connect_async": "(url, *, api_key=None, admin_api_key=None, timeout=600, checkpoint=None, written_for=None)",
    "http_app": "(engine)",
    "launch_target": f"(model_path, *, method='eagle3', layers=None, num_draft_layers=None, sink=None, sink_timeout=30, timeout=600, {STARTING}, **options)",
    "target_engine": f"(model_path, *, method='eagle3', layers=None, num_draft_layers=None, sink=None, sink_timeout=30, {STARTING}, **options)",
    "read_sample": "(path)",
    "SampleDataset": "(folder)",
    "tokenize_row": "(row, tokenizer, *, as_prompt=False)",
    "check_draft": "(draft, target=None, release=None)",
    "symbol": "(path, *, written_for=None)",
}
SERVER = {
    "request": "(self, route, payload=None, *, method=None, timeout=None)",
    "info": "(self)",
    "generate": "(self, **fields)",
    "stream": "(self, *, text=None, input_ids=None, **fields)",
    "flush_cache": "(self, timeout=0)",
    "pause_generation": "(self, *, mode=None, **fields)",
    "continue_generation": "(self, **fields)",
    "abort_request": "(self, rid=None, **fields)",
    "release_memory_occupation": "(self, tags=None, **fields)",
    "resume_memory_occupation": "(self, tags=None, **fields)",
    "init_weights_update_group": "(self, master_address, master_port, rank_offset, world_size, group_name='weight_update_group', backend='nccl', **fields)",
    "weight_update": "(self, version=None, **fields)",
    "begin_weight_update": "(self, version=None, **fields)",
    "end_weight_update": "(self)",
    "cancel_weight_update": "(self)",
    "update_weights_from_ranks": "(self, named_tensors, group=None, *, model='target', **fields)",
    "weight_version": "(self)",
    "update_weights_from_disk": "(self, model_path, *, model='target', **fields)",
    "update_weights_from_tensor": "(self, named_tensors=None, *, model='target', **fields)",
    "update_weights_from_distributed": "(self, names, dtypes, shapes, group_name='weight_update_group', *, model='target', **fields)",
    "call_workers": "(self, method, /, *args, **kwargs)",
    "load_lora_adapter": "(self, name, path, *, pinned=False)",
    "load_lora_adapter_from_tensors": "(self, name, tensors, config, *, pinned=False)",
    "unload_lora_adapter": "(self, name)",
    "start_profile": "(self, output_dir=None, **fields)",
    "stop_profile": "(self)",
    "close": "(self)",
}
CAPTURE_SERVER = {
    "draft_config": "(self, config)",
    "capture": "(self, input_ids, attention_mask=None, *, pixel_values=None, image_grid_thw=None)",
    "store": "(self, names, input_ids, attention_mask=None, *, extra=None, skip_existing=False, generate=0, sampling_params=None, folder=None, store_id=None, replace=False)",
}
TARGET = {
    "capture": "(self, input_ids, attention_mask=None, *, logits=False, vocabulary=None, pixel_values=None, image_grid_thw=None)",
    "draft_config": "(self, config)",
    "embedding_weight": "(self)",
    "head_weight": "(self)",
    "close": "(self)",
}
RECORDS = {
    "Sample": ("sample_id", "store_id", "gen", "tensors", "metadata"),
    "Stored": ("name", "status", "tokens", "error", "meta_info"),
    "Change": ("old", "new", "kind", "exact", "reason"),
    "Problem": ("kind", "names", "message"),
    "Capture": ("aux", "last_hidden", "logits"),
}
BASES = {
    "CompatError": ValueError,
    **dict.fromkeys(
        ("ConflictError", "UnsupportedError", "UnknownOptionError", "NotInstalledError"),
        sc.CompatError,
    ),
    "ServerError": sc.CompatError,
    **dict.fromkeys(
        ("RequestRefusedError", "ServerStoppedError", "ServerTimeoutError"), sc.ServerError
    ),
    "StoreError": sc.RequestRefusedError,
    "CompatWarning": UserWarning,
}


def untyped(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def test_names_and_signatures():
    assert set(sc.__all__) == {
        *SIGNATURES,
        *RECORDS,
        *BASES,
        "AsyncServer",
        "CaptureServer",
        "ControlReply",
        "GenerateReply",
        "Release",
        "Server",
        "Target",
        "Translation",
        "Worker",
    }
    assert {name: untyped(getattr(sc, name)) for name in SIGNATURES} == SIGNATURES
    assert {name: untyped(getattr(sc.Server, name)) for name in SERVER} == SERVER
    assert {name: untyped(getattr(sc.AsyncServer, name)) for name in SERVER} == SERVER
    public = [{n for n in dir(c) if not n.startswith("_")} for c in (sc.Server, sc.AsyncServer)]
    assert public[0] == public[1]
    assert {name: untyped(getattr(sc.Target, name)) for name in TARGET} == TARGET
    assert {n: untyped(getattr(sc.CaptureServer, n)) for n in CAPTURE_SERVER} == CAPTURE_SERVER
    assert {"url", "api_key", "admin_api_key"} <= set(dir(sc.Server))
    assert {"layers", "serving_layers", *dir(sc.Server)} <= set(dir(sc.CaptureServer))
    assert {name: getattr(sc, name)._fields for name in RECORDS} == RECORDS
    assert all(issubclass(getattr(sc, name), base) for name, base in BASES.items())
    assert {"layers", "serving_layers", "embedding_weight", "close", "__enter__"} <= set(
        dir(sc.Target)
    )
    assert {"kwargs", "argv", "env", "unset", "changes"} <= set(dir(sc.translate(release="0.5.9")))


@pytest.mark.parametrize("name", [name for name in BASES if name.endswith("Error")])
def test_an_error_can_be_made_from_text_and_pickled(name):
    error = pickle.loads(pickle.dumps(getattr(sc, name)("boom")))
    assert (type(error).__name__, str(error)) == (name, "boom")
    assert [problem.message for problem in error.problems] == ["boom"]


def flags_by_command(parser):
    if parser._subparsers is None:
        return {flag for a in parser._actions for flag in a.option_strings} - {"-h", "--help"}
    (commands,) = parser._subparsers._group_actions
    return {name: flags_by_command(command) for name, command in commands.choices.items()}


def test_commands_and_flags():
    shared = {"--release", "--written-for", "--passthrough"}
    assert flags_by_command(_parser()) == {
        "translate": {*shared, "--json"},
        "check": {
            *shared,
            "--fix",
            "--diff",
            "--format",
            "--fail-on",
            "--ignore",
            "--list-not-checked",
        },
        "verify": {"--written-for", "--passthrough", "--method", "--layers", "--depth", "--json"},
        "draft": {
            "check": {"--target", "--release", "--fix", "--json"},
            "verify": {
                "--target",
                "--prompts",
                "--max-new-tokens",
                "--stock",
                "--json",
                "--written-for",
                "--passthrough",
            },
        },
        "capture": {
            *("--written-for", "--passthrough", "--out", "--model", "--server", "--method"),
            *("--layers", "--max-length", "--generate", "--split", "--subset", "--tokenizer"),
            *("--chat-template", "--trust-remote-code", "--timeout"),
        },
        "serve": {
            "--worker-extension",
            *("--written-for", "--passthrough", "--enable-spec-capture", "--spec-capture-method"),
            *("--spec-capture-aux-layer-ids", "--spec-capture-sink", "--spec-capture-sink-timeout"),
        },
        **{name: set() for name in ("explain", "diff", "doctor")},
    }
