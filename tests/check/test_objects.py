"""SGLang's objects in a program: annotated or not, subclassed, re-exported and guarded."""

import textwrap

import pytest

REQ = "from sglang.srt.managers.schedule_batch import Req\n"
RUNNER = "from sglang.srt.model_executor.model_runner import ModelRunner\n"
SCHEDULER = "from sglang.srt.managers.scheduler import Scheduler\n"
LINEAR = "from sglang.srt.layers.linear import RowParallelLinear\n"
BASE = "from sglang.srt.entrypoints.EngineBase import EngineBase\n"
OLD_METHODS = "".join(
    f"    def {name}(self, *args, **kwargs): ...\n"
    for name in (
        *("generate", "flush_cache", "update_weights_from_tensor", "shutdown"),
        *("release_memory_occupation", "resume_memory_occupation"),
    )
)


@pytest.fixture
def upgrade(check):
    """The line and severity of each finding in main.py."""

    def upgrade(main, others=(), *, old="0.5.8", new="1.0.1", paths=(".",)):
        files = {"main.py": textwrap.dedent(main), **dict(others)}
        upgrade.report = check(files, "--written-for", old, release=new, paths=paths)
        findings = [f for f in upgrade.report["findings"] if f["file"].endswith("main.py")]
        upgrade.messages = " ".join(f["message"] for f in findings)
        return [(f["line"], f["severity"]) for f in findings]

    return upgrade


@pytest.mark.parametrize(
    "use",
    [
        "data.req.is_chunked > 0",
        "data.tree_cache.cache_unfinished_req(data)",
        "data.schedule_batch.get_model_worker_batch()",
        "[req.extend_input_len for req in data]",
        "[each.is_chunked for each in data]",  # no class of 1.0.1 has that name
        "data.draft_model_runner.tp_rank",
        "getattr(data.req, 'is_chunked', 0)",
        "setattr(data.req, 'is_chunked', 0)",
        "data.model_runner.forward(data, reinit_attn_backend=True)",
    ],
)
def test_what_an_object_without_annotation_lost_is_a_warning(upgrade, use):
    assert upgrade(f"import sglang\ndef f(data):\n    return {use}\n") == [(3, "warning")]
    assert "if this object is SGLang's" in upgrade.messages
    assert upgrade(f"import sglang\ndef f(data):\n    return {use}\n", new="0.5.8") == []


@pytest.mark.parametrize(
    "body",
    [
        "def f(req): return req.rid",
        "def f(req): return req.anything_else",
        "def f(args): return args.is_chunked",
        "def f(layer): return layer.tp_rank",
        "from vllm import Request\ndef f(req: Request): return req.is_chunked",
        "class Fake: ...\nreq = Fake()\nreq.is_chunked",
        "def f(req): return hasattr(req, 'is_chunked') and req.is_chunked",
        "def f(model_runner): return model_runner.tp_rank if hasattr(model_runner, 'tp_rank') else 0",
        "def f(req):\n    if sglang.__version__ == '0.5.8': return req.is_chunked",
    ],
)
def test_other_objects_and_guarded_uses_are_left_alone(upgrade, body):
    assert upgrade(f"import sglang\n{body}\n") == []


def test_a_name_that_the_repository_defines_is_listed_as_not_checked(upgrade):
    main = "import sglang\ndef f(req): return req.is_chunked\n"
    own = "class Job:\n    def __init__(self):\n        self.is_chunked = 0\n"
    assert upgrade(main, {"tests/fakes.py": own}) == [(2, "warning")]
    assert upgrade(main, {"jobs.py": own}) == []
    assert sum(upgrade.report["not_checked"].values()) == 1


def test_an_unrelated_class_does_not_excuse_one_of_sglangs_own_names(upgrade):
    main = "import sglang\ndef f(model_runner): return model_runner.tp_rank\n"
    assert upgrade(main, {"a.py": "class Trainer:\n    tp_rank: int\n"}) == [(2, "warning")]
    assert upgrade(main, {"a.py": "class MyRunner:\n    tp_rank: int\n"}) == []


def test_what_no_release_shows_is_listed_as_not_checked(upgrade):
    assert upgrade(REQ + "def f(req: Req): return req.from_a_fork\n") == []
    assert sum(upgrade.report["not_checked"].values()) == 1


@pytest.mark.parametrize("guard", ["", "from typing import TYPE_CHECKING\nif TYPE_CHECKING: "])
def test_an_annotation_makes_it_an_error(upgrade, guard):
    found = upgrade(f"{guard}{REQ}def f(one: 'Req'): return one.is_chunked\n")
    assert found == [(2 + guard.count("\n"), "error")]


def test_private_methods_are_judged_too(upgrade):
    main = RUNNER + "def f(runner: ModelRunner): runner._forward_raw(nothing=1)\n"
    assert upgrade(main) == [(2, "error")]


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("from pkg.shim import RowParallelLinear", "RowParallelLinear"),
        ("from pkg import Row", "Row"),
        ("from pkg.shim import *", "RowParallelLinear"),
        ("from pkg import shim", "shim.RowParallelLinear"),
        ("import pkg.shim", "pkg.shim.RowParallelLinear"),
        ("from pkg.shim import Mine", "Mine"),
    ],
)
@pytest.mark.parametrize("paths", [["."], ["main.py"]])
def test_the_repositorys_re_exports_are_followed(upgrade, statement, name, paths):
    package = {
        "src/pkg/__init__.py": "from .shim import RowParallelLinear as Row\n",
        "src/pkg/shim.py": f"import pkg\n{LINEAR}class Mine(RowParallelLinear): ...\n",
    }
    main = f"{statement}  # sglang's\ndef f():\n    {name}(64, 64, tp_rank=0)\n"
    assert upgrade(main, package, paths=paths) == [(3, "error")]
    assert "tp_rank" in upgrade.messages


def test_a_version_test_is_followed_from_another_module(upgrade):
    flags = {"flags.py": "import sglang\nOLD = sglang.__version__ == '0.5.8'\n"}
    main = f"from flags import OLD\n{LINEAR}if OLD: RowParallelLinear(1, 1, tp_rank=0)\n"
    assert upgrade(main, flags) == []


def test_a_subclass_in_another_module_supplies_its_own_members(upgrade):
    own = "class Mine(ModelRunner):\n    def __init__(self):\n        self.tp_group = 1\n"
    main = """\
        from runner import Mine  # sglang's
        one = Mine()
        one.tp_group
        one.tp_rank
    """
    assert upgrade(main, {"runner.py": RUNNER + own}) == [(4, "error")]


@pytest.mark.parametrize(("bases", "severity"), [("Scheduler", "error"), ("Mixin, Scheduler", "warning")])  # fmt: skip
def test_an_override_that_is_never_called_and_its_call_of_super(upgrade, bases, severity):
    main = f"""{SCHEDULER}class Mine({bases}):
    def release_memory_occupation(self, request):
        return super().release_memory_occupation(request)
    def of_its_own(self): ...
    def event_loop_normal(self): ...
"""
    assert upgrade(main, old="0.5.12.post1") == [(3, "warning"), (4, severity)]
    assert "never calls this override" in upgrade.messages


def test_a_function_that_replaces_a_method_has_the_object_as_self(upgrade):
    main = RUNNER + "def patched(self): return self.tp_rank\nModelRunner.forward = patched\n"
    assert upgrade(main) == [(2, "warning")]


def test_an_override_that_cannot_take_the_new_arguments(upgrade):
    main = RUNNER + "class Mine(ModelRunner):\n    def alloc_memory_pool(self, {}): ...\n"
    assert upgrade(main.format("memory_pool_config=None"), old="0.5.14") == [(3, "warning")]
    assert "draft_parallel_layout" in upgrade.messages
    assert upgrade(main.format("*args, **kwargs"), old="0.5.14") == []


def test_abstract_methods_that_a_subclass_now_lacks(upgrade):
    main = f"{BASE}class Remote(EngineBase):\n{OLD_METHODS}"
    assert upgrade(main, old="0.5.12") == [(2, "error")]
    assert "begin_weight_update, end_weight_update" in upgrade.messages
    assert upgrade(main, old="0.5.12", new="0.5.12") == []


def test_a_base_for_other_classes_may_stay_abstract(upgrade):
    main = f"{BASE}class Middle(EngineBase): ...\nclass Leaf(Middle):\n{OLD_METHODS}"
    assert upgrade(main, old="0.5.12") == [(3, "error")]


def test_a_fallback_that_fails_too_names_the_line_that_the_upgrade_broke(upgrade):
    main = """\
        try:
            from sglang.srt.managers.template_manager import TemplateManager
        except ImportError:
            from {} import TemplateManager
    """
    found = upgrade(main.format("sglang.srt.openai_api.protocol"), old="0.5.12.post1")
    assert found == [(2, "error"), (4, "error")]
    assert upgrade(main.format("sglang.srt.parser.template_manager"), old="0.5.12.post1") == []
    assert upgrade(main.format("vendored"), old="0.5.12.post1") == []


def test_a_call_is_judged_where_its_function_has_moved(upgrade):
    main = "from sglang.srt.utils import require_mlp_sync\nrequire_mlp_sync(args)\n"
    assert upgrade(main) == [(1, "error"), (2, "error")]


@pytest.mark.parametrize(
    "names",
    [
        "inspect.signature(ServerArgs).parameters",
        "inspect.signature(ServerArgs.__init__).parameters.keys()",
        "set(inspect.signature(ServerArgs).parameters)",
        "ServerArgs.__init__.__code__.co_varnames",
        "inspect.getfullargspec(ServerArgs.__init__).args",
    ],
)
def test_a_guard_on_the_signature_of_server_args(upgrade, names):
    main = f"""\
        import inspect
        from sglang.srt.server_args import ServerArgs
        def build(path):
            extra = {{}}
            known = {names}
            if "enable_ep_moe" in known:
                extra["enable_ep_moe"] = True
            return ServerArgs(model_path=path, **extra)
    """
    assert upgrade(main, old="0.5.12.post1", new="0.5.12.post1") == []


def test_a_guard_on_any_signature_picks_the_branch_that_runs(upgrade):
    main = f"""import inspect\n{LINEAR}
if "tp_rank" in inspect.signature(RowParallelLinear.__init__).parameters:
    RowParallelLinear(1, 1, tp_rank=0)
else:
    RowParallelLinear(1, 1, nothing=0)
"""
    assert upgrade(main) == [(7, "error")]
    assert upgrade(main, new="0.5.8") == []


@pytest.mark.parametrize("test", ["has(RowParallelLinear, 'tp_rank')", "accepts_kwarg('tp_rank')"])
def test_a_guard_in_the_programs_own_helper_makes_it_a_warning(upgrade, test):
    assert upgrade(f"{LINEAR}if {test}: RowParallelLinear(1, 1, tp_rank=0)") == [(2, "warning")]


def test_a_subclass_with_getattr_may_have_any_attribute(upgrade):
    main = "class Lazy(ModelRunner):\n    def __getattr__(self, name): ...\n"
    assert upgrade(f"{RUNNER}{main}def f(one: Lazy): one.tp_rank\n") == []


def test_an_attribute_that_a_test_creates_may_be_read(upgrade):
    main = """\
        import sglang.srt.layers.dp_attention as attention
        with mock.patch.object(attention, "_ATTN_DP_RANK", 0, create=True):
            attention._ATTN_DP_RANK
    """
    assert upgrade(main) == []


@pytest.mark.parametrize(("default", "lines"), [("-1", [3, 5, 7]), ("None", [3, 7])])
def test_a_getattr_hides_later_reads_only_if_it_may_be_a_test(upgrade, default, lines):
    main = f"""import sglang
def f(model_runner):
    return getattr(model_runner, "tp_rank", {default})
def g(model_runner):
    return model_runner.tp_rank
def h(model_runner):
    return getattr(model_runner, "tp_rank", 0)
"""
    assert upgrade(main) == [(line, "warning") for line in lines]


def test_an_import_inside_a_function_counts_for_the_functions_before_it(upgrade):
    main = f"def f(scheduler):\n    return scheduler.tp_rank\ndef g():\n    {REQ}"
    assert upgrade(main) == [(2, "warning")]
