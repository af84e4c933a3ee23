import json
from functools import partial
from pathlib import Path

import pytest

from sglang_compat import get_release
from sglang_compat._check import readers
from sglang_compat._check.one_file import check_text
from sglang_compat._check.project import Project
from sglang_compat._check.settings import Settings
from sglang_compat._cli import main


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Writes files into an empty folder and checks them. Returns the JSON report and the status."""
    monkeypatch.chdir(tmp_path)

    def check(files, *options, release="1.0.1", paths=(".",)):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(["check", *paths, "--release", release, "--format", "json", *options])
        return {**json.loads(capsys.readouterr().out), "status": status}

    return check


def found(report, severities=("error", "warning")):
    return [
        (f["line"], f["column"], f["replacement"])
        for f in report["findings"]
        if f["severity"] in severities
    ]


def checked(kind, text, release="1.0.1"):
    """The result of `--fix` for one text, with no file and no process."""
    target = Project([], Settings()).target(get_release(release))
    read = partial(readers.read, kind)
    return check_text("file", text, read(text), [target], read)


def fixed(kind, text, release="1.0.1"):
    return text if (new := checked(kind, text, release).fixed) is None else new
