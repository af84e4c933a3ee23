"""The files under a folder, without those that git ignores."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from typing import IO

_FOREIGN = (".git", "site-packages", "node_modules")
_UNLISTED = re.compile(rb"could not open directory '(.*?)/?':")
_LIST = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]


def repository_of(path: str) -> str | None:
    while not os.path.exists(os.path.join(path, ".git")):
        if path == os.path.dirname(path):
            return None
        path = os.path.dirname(path)
    return path


def files_under(folder: str, skipped: list[str]) -> Iterator[str]:
    """Links to folders are not followed, and a link to a file under `folder` is that file.

    The folders that cannot be listed are added to `skipped`.
    """
    inside = os.path.join(os.path.realpath(folder), "")
    prefix = "" if folder == os.curdir else os.path.join(folder, "")
    unlisted: list[str] = []
    for name in (_from_git if shutil.which("git") else _from_disk)(folder, unlisted):
        path = prefix + name
        if os.path.islink(path):
            if os.path.isfile(path) and not os.path.realpath(path).startswith(inside):
                yield path
        elif os.path.isfile(path):
            yield path
        elif os.path.isdir(path):  # a submodule, or another repository
            yield from files_under(path.rstrip("/"), skipped) if os.listdir(path) else ()
    skipped += [prefix + name for name in unlisted]


def _git(folder: str, *arguments: str, errors: IO[bytes] | None = None) -> subprocess.Popen[bytes]:
    # A git hook sets these for its own repository. fsmonitor would run a repository's code.
    env = {
        k: v
        for k, v in os.environ.items()
        if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    command = ["git", "-c", "core.fsmonitor=false", *arguments]
    return subprocess.Popen(
        command,
        cwd=folder,
        env={**env, "LC_ALL": "C"},
        stdout=subprocess.PIPE,
        stderr=errors or subprocess.DEVNULL,
    )


def _status(folder: str, *arguments: str) -> int:
    with _git(folder, *arguments) as process:
        process.communicate()
    return process.returncode


def _from_git(folder: str, unlisted: list[str]) -> Iterator[str]:
    listing = [*_LIST, *(f"--exclude={name}/" for name in _FOREIGN)]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as errors:
        if _status(folder, "check-ignore", "-q", ".") != 1:
            # Outside a repository, or in an ignored folder, an empty one lends git's rules.
            _status(scratch, "init", "-q", "--bare", "--template=")
            listing = [f"--git-dir={scratch}", "--work-tree=.", *listing]
        yield from _names(_git(folder, *listing, errors=errors))
        errors.seek(0)
        unlisted += map(os.fsdecode, _UNLISTED.findall(errors.read()))


def _names(process: subprocess.Popen[bytes]) -> Iterator[str]:
    with process:
        assert process.stdout is not None
        rest = previous = b""
        while chunk := process.stdout.read(1 << 14):
            *names, rest = (rest + chunk).split(b"\0")
            for name in names:
                if name != previous:  # a file with a merge conflict is listed once per side
                    yield os.fsdecode(name)
                previous = name
    if process.returncode:
        raise OSError(0, "git could not list it")


def _from_disk(folder: str, unlisted: list[str]) -> Iterator[str]:
    def note(error: OSError) -> None:
        unlisted.append(os.path.relpath(error.filename, folder))

    for parent, folders, files in os.walk(folder, onerror=note):
        folders[:] = sorted(name for name in folders if name not in _FOREIGN)
        yield from (os.path.relpath(os.path.join(parent, name), folder) for name in sorted(files))
