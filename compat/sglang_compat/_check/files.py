"""Finds the files to check, tells what kind each is, and whether it is worth parsing."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Container, Iterator
from glob import escape, glob
from stat import S_ISDIR, S_ISLNK, S_ISREG
from subprocess import CompletedProcess
from typing import NamedTuple

from .._base.files import Text, UnreadableError, decode, read_bytes
from .readers.vocabulary import MENTIONS, looks_like_config

_NAMES = {  # the first that fits
    "python": r".*\.pyw?",
    "shell": r".*\.(sh|bash|zsh|slurm|sbatch|envrc)",
    "markdown": r".*\.(md|markdown|mdx)",
    "yaml": r".*\.ya?ml",
    "json": r".*\.json",
    "notebook": r".*\.ipynb",
    "recipe": r".*\.(mk|service)|(gnu)?makefile|justfile",
    "dockerfile": r".*\.dockerfile|(docker|container)file.*",
    "dotenv": r".*\.env|\.env\..*",
    "requirements": r".*(require|constraint).*\.(txt|in)|.*\.(toml|lock)|setup\.cfg|pipfile",
}
_KIND = re.compile("|".join(f"(?P<{kind}>{names})" for kind, names in _NAMES.items()), re.DOTALL)
_MENTIONS = [word.encode() for word in MENTIONS.pattern.split("|")]
_SHEBANG = re.compile(r"#![^\r\n]*\b(python|(?:ba|z|da)?sh\b)")
# Most JSON that mentions SGLang is data.
_IN_JSON = re.compile(r'"SGL\w+"\s*:|launch_server|sglang serve|"sglang(_\w+)?"\s*:\s*\{|--sglang-')
_DRAFT = re.compile(
    r'"architectures"\s*:\s*\[\s*"\w*(Eagle3|DFlash|DSpark|Domino)|"draft_vocab_size"'
)
_FOREIGN = (".git", "site-packages", "node_modules")
_UNLISTED = re.compile(rb"could not open directory '(.*?)/?':")
_LIST = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
_SET_BY_A_HOOK = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # for its own repository


class File(NamedTuple):
    kind: str
    text: Text
    is_config: bool = False  # its top-level keys look like SGLang's options


def kind_by_name(path: str) -> str | None:
    """Empty for a file without a suffix, whose first line may tell."""
    folder, _, name = path.lower().rpartition(os.sep)
    if name.startswith("._"):  # macOS keeps another file's attributes in it
        return None
    if folder.endswith("requirements") and name.endswith((".txt", ".in")):
        return "requirements"
    match = _KIND.fullmatch(name)
    return match.lastgroup if match else None if "." in name else ""


def load(path: str, *, is_named: bool) -> File | None:
    """None if it has nothing to check. `is_named`: the user or a command gave this very file."""
    kind = kind_by_name(path)
    if kind is None and not is_named:
        return None
    try:
        data = read_bytes(path)
    except UnreadableError:
        if is_named or (kind and kind != "json") or _starts_as_config(path):
            raise
        return None  # data and programs are often large
    if not is_named and not _is_worth_decoding(data, kind):
        return None
    text = decode(data)
    content = text.content
    if kind == "json" and _DRAFT.search(content):
        return File("draft", text)
    if kind in ("yaml", "json"):
        head = (os.path.basename(path) + content[:2000]).lower()
        is_others = "vllm" in head and "sglang" not in head
        is_config = not is_others and looks_like_config(content, is_hinted="sglang" in head)
        mentions = _IN_JSON if kind == "json" else MENTIONS
        is_wanted = is_config or is_named or mentions.search(content)
        return File(kind, text, is_config) if is_wanted else None
    if not kind:
        shebang = _SHEBANG.match(content)
        if not shebang and not is_named:
            return None
        kind = "python" if shebang and shebang[1] == "python" else "shell"
    has_configs = kind == "markdown" and ("```yaml" in content or "```json" in content)
    is_wanted = has_configs or (is_named and kind == "python") or MENTIONS.search(content)
    return File(kind, text) if is_wanted else None


def _is_worth_decoding(data: bytes, kind: str | None) -> bool:
    """A file with zero bytes is, if it should be text, so that `decode` refuses it."""
    if kind in ("yaml", "json", "markdown") or (kind and b"\0" in data):
        return True
    data = data.replace(b"\0", b"")
    is_text = bool(kind) or b"#!" in data[:6]  # most files without a suffix are not scripts
    return is_text and any(word in data for word in _MENTIONS)


def _starts_as_config(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return looks_like_config(file.read(4096).decode("utf-8", "ignore"))
    except OSError:
        return False


class ListingError(Exception):
    """Without git's ignore rules, `--fix` would edit files that are not the project's."""


def repository_of(path: str) -> str | None:
    while not os.path.exists(os.path.join(path, ".git")):
        if path == os.path.dirname(path):
            return None
        path = os.path.dirname(path)
    return path


def in_repository(path: str) -> str:
    return os.path.relpath(path, repository_of(os.path.abspath(path)))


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
        try:
            mode = os.lstat(path).st_mode
        except OSError:  # git also lists deleted files
            continue
        is_linked = S_ISLNK(mode) and os.path.isfile(path)
        if S_ISREG(mode) or (is_linked and not os.path.realpath(path).startswith(inside)):
            yield path
        elif S_ISDIR(mode) and glob(f"{escape(path)}/*"):  # a submodule, or another repository
            yield from files_under(path.rstrip("/"), skipped)
    skipped += [prefix + os.fsdecode(name) for name in _UNLISTED.findall(listing.stderr)]


def _listing(folder: str) -> CompletedProcess[bytes]:
    arguments = [*_LIST, *(f"--exclude={name}/" for name in _FOREIGN)]
    if _is_part_of_a_repository(os.path.realpath(folder)):
        return git(folder, *arguments)
    # Outside a repository, or in an ignored folder, an empty one lends git's rules.
    with tempfile.TemporaryDirectory() as scratch:
        git(folder, "init", "-q", "--bare", "--template=", scratch)
        return git(folder, f"--git-dir={scratch}", "--work-tree=.", *arguments)


def _is_part_of_a_repository(folder: str) -> bool:
    root = repository_of(folder)
    if root is None or root == folder:
        return root == folder
    # Asked from inside, git would say that the rule `folder/*` ignores the folder itself.
    return git(root, "check-ignore", "-q", folder, statuses=(0, 1)).returncode == 1


def git(folder: str, *words: str, statuses: Container[int] = (0,)) -> CompletedProcess[bytes]:
    if not shutil.which("git"):
        raise ListingError("check needs git, and git is not on PATH. Install git.")
    env = {name: value for name, value in os.environ.items() if name not in _SET_BY_A_HOOK}
    # A file system monitor would run a repository's code.
    command = ["git", "-c", "core.fsmonitor=false", "-C", folder, *words]
    done = subprocess.run(command, env={**env, "LC_ALL": "C"}, capture_output=True)
    if done.returncode not in statuses:
        reason = " ".join(os.fsdecode(done.stderr).split()) or f"exit status {done.returncode}"
        raise ListingError(f"git fails in {folder}. Fix what it reports, and run again: {reason}")
    return done
