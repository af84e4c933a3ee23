"""The repository's own modules, for what they take from SGLang and hand on."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cache
from typing import Generic, TypeVar

from ...._base.files import UnreadableError, decode, read_bytes

_Value = TypeVar("_Value")
_IMPORTS_SGLANG = re.compile(r"(?:from|import) [\w.]*sglang")


class Modules(Generic[_Value]):
    """A module is named by its path without `.py`, so a package is named by its folder."""

    def __init__(self, read: Callable[[Modules[_Value], str, str], dict[str, _Value]]) -> None:
        self._read, self._text, self.locate = read, cache(_text), cache(_locate)
        self._names: dict[str, dict[str, _Value]] = {}

    def names(self, module: str, wanted: str) -> dict[str, _Value]:
        """Its names that have to do with SGLang. It is parsed only if `wanted` may be one."""
        text = module and self._text(module)
        if module not in self._names and text and f"def {wanted}(" not in text:
            self._names[module] = {}  # for a module that imports this one in turn
            folder = module if os.path.isdir(module) else os.path.dirname(module)
            self._names[module] = self._read(self, folder, text)
        return self._names.get(module, {})


def _text(module: str) -> str:
    is_a_package = os.path.isdir(module)
    try:
        text = decode(read_bytes(f"{module}/__init__.py" if is_a_package else f"{module}.py"))
    except UnreadableError:
        return ""
    return text.content if is_a_package or _IMPORTS_SGLANG.search(text.content) else ""


def _locate(folder: str, name: str) -> str:
    """What `import name` gives in a file of `folder`. Empty if the repository does not have it."""
    relative = name.lstrip(".")
    roots = [os.path.normpath(os.path.join(folder, "../" * (len(name) - len(relative) - 1)))]
    while relative == name and folder != os.path.dirname(folder):
        roots += [folder, os.path.join(folder, "src"), os.path.join(folder, "python")]
        folder = os.sep if os.path.exists(f"{folder}/.git") else os.path.dirname(folder)
    paths = (os.path.normpath(os.path.join(root, *relative.split("."))) for root in roots)
    return next((path for path in paths if os.path.isfile(f"{path}.py") or os.path.isdir(path)), "")
