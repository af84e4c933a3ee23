"""The files under a folder, without those that git ignores."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator

_FOREIGN = (".git", "site-packages", "node_modules")
_UNLISTED = re.compile(rb"could not open directory '(.*?)/?':")
_LIST = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
_SET_BY_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # for its own repository


class MissingGitError(Exception):
    """Without git's ignore rules, `--fix` would edit files that are not the project's."""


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
    listing = _listing(folder)
    # A file with a merge conflict is listed once for each side.
    for name in dict.fromkeys(os.fsdecode(listing.stdout).split("\0")[:-1]):
        path = prefix + name
        if os.path.islink(path):
            if os.path.isfile(path) and not os.path.realpath(path).startswith(inside):
                yield path
        elif os.path.isfile(path):
            yield path
        elif os.path.isdir(path):  # a submodule, or another repository
            yield from files_under(path.rstrip("/"), skipped) if os.listdir(path) else ()
    skipped += [prefix + os.fsdecode(name) for name in _UNLISTED.findall(listing.stderr)]


def _listing(folder: str) -> subprocess.CompletedProcess[bytes]:
    arguments = [*_LIST, *(f"--exclude={name}/" for name in _FOREIGN)]
    with tempfile.TemporaryDirectory() as scratch:
        if _git(folder, "check-ignore", "-q", ".").returncode != 1:
            # Outside a repository, or in an ignored folder, an empty one lends git's rules.
            _git(scratch, "init", "-q", "--bare", "--template=")
            arguments = [f"--git-dir={scratch}", "--work-tree=.", *arguments]
        listing = _git(folder, *arguments)
    if listing.returncode:
        raise OSError("git could not list it")
    return listing


def _git(folder: str, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    if not shutil.which("git"):
        raise MissingGitError(
            f"check needs git to list the files in {folder}, and git is not on PATH. Install git."
        )
    env = {name: value for name, value in os.environ.items() if name not in _SET_BY_A_HOOK}
    command = ["git", "-c", "core.fsmonitor=false", *arguments]  # it would run a repository's code
    return subprocess.run(command, cwd=folder, env={**env, "LC_ALL": "C"}, capture_output=True)
