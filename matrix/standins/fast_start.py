"""Makes a process that imports SGLang start and exit sooner. It changes no result."""

from __future__ import annotations

import _imp
import atexit
import gc
import hashlib
import marshal
import os
import sys
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType
from typing import Any

_exit_status: int | None = None


def install() -> None:
    # Imports make many lasting objects, which the collector would scan again and again.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(_skip_teardown)  # registered first, so it runs after the other handlers


def exit_without_teardown(status: int) -> None:
    """At exit, end with `status` instead of freeing thousands of modules one by one."""
    global _exit_status
    _exit_status = status


def _skip_teardown() -> None:
    if _exit_status is not None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(_exit_status)


def share_bytecode(folder: str) -> None:
    """Compiles each installed file once for all environments. Releases share most of their files.

    Python still writes its own bytecode files, so only an environment's first import comes here.
    """
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: SourceFileLoader, source: Any, path: Any, **options: Any) -> Any:
        is_installed = isinstance(source, bytes) and str(path).startswith(sys.prefix)
        if options or sys.flags.optimize or not is_installed:
            return compile_source(loader, source, path, **options)
        cached = Path(folder, hashlib.sha256(MAGIC_NUMBER + source).hexdigest())
        try:
            code = marshal.loads(cached.read_bytes())
        except (OSError, EOFError, ValueError):
            code = compile_source(loader, source, path)
            _store(code, cached)
        # It may have been compiled for another path.
        _imp._fix_co_filename(code, str(path))  # type: ignore[attr-defined]
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]


def _store(code: CodeType, path: Path) -> None:
    """Other processes never see half a file. A cache that cannot be written is only slower."""
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(marshal.dumps(code))
        draft.replace(path)
