"""Source trees shaped like forks and nightlies. No claim about a release rests on these."""

import importlib
import sys

import pytest

import sglang_compat as sc
from sglang_compat._releases.inspection import installed


def server_args_source(like, add=(), remove=()):
    fields = {n: f.default for n, f in sc.get_release(like).fields.items() if n not in remove}
    lines = [
        f"    {name}: object = {None if default in (..., []) else default!r}"
        for name, default in fields.items()
    ]
    lines += [f"    {name}: bool = False" for name in add]
    return (
        "import dataclasses\n\n@dataclasses.dataclass\nclass ServerArgs:\n"
        + "\n".join(lines)
        + "\n"
    )


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(version, source):
        (tmp_path / "sglang" / "srt").mkdir(parents=True)
        (tmp_path / "sglang" / "__init__.py").write_text("from sglang.version import __version__\n")
        (tmp_path / "sglang" / "version.py").write_text(f'__version__ = "{version}"\n')
        (tmp_path / "sglang" / "srt" / "server_args.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    for name in [name for name in sys.modules if name.partition(".")[0] == "sglang"]:
        del sys.modules[name]
    installed._inspect.cache_clear()
    importlib.invalidate_caches()
