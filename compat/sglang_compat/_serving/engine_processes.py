"""The processes that an engine starts. SGLang takes every child of its caller for one of them."""

from __future__ import annotations

import functools
import gc
import multiprocessing.connection
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from types import SimpleNamespace
from typing import Any

from .._base.errors import ServerStoppedError, ServerTimeoutError
from .._runtime.inspection import wrap_call
from .._runtime.symbols import imported, sglang
from . import keys

# With it, a failing scheduler kills its process group, and that is the caller's.
_KILLS_THE_GROUP = "SGLANG_KILLPG_ON_SCHEDULER_EXCEPTION"
_EXIT_SECONDS = 60
_POLL_SECONDS = 0.02


class _ThisThread(threading.local):
    starting: EngineProcesses | None = None
    stopping: EngineProcesses | None = None


_this_thread = _ThisThread()
_engines: list[EngineProcesses] = []
_socket_contexts: set[object] = set()


class EngineProcesses:
    def __init__(self, secrets: list[str]) -> None:
        self.tokenizer_manager: object = None
        self.raises_after_a_crash = False  # if not, its calls would wait for ever
        self._secrets = secrets
        self._owner_pid = os.getpid()
        self._started: list[BaseProcess] = []

    @contextmanager
    def starting(self) -> Iterator[None]:
        """What this thread starts in the block is the engine's. What others start is not."""
        _install_hooks()
        _engines.append(self)
        _this_thread.starting = self
        try:
            yield
        except BaseException:
            _keep_socket_contexts()
            with self.stopping():  # another rank may report its failure meanwhile
                self.end()
            raise
        finally:
            _this_thread.starting = None

    @contextmanager
    def stopping(self) -> Iterator[None]:
        """In the block, SGLang's call to kill the caller's children ends only these."""
        _this_thread.stopping = self
        try:
            yield
        finally:
            _this_thread.stopping = None

    def start(self, process: Any, start: Callable[[BaseProcess], None]) -> None:
        """Linux kills a worker when the thread that started it ends, so each has its own thread."""
        started: Future[None] = Future()

        def start_and_outlive() -> None:
            try:
                start(process)
            except BaseException as error:
                started.set_exception(error)
            else:
                started.set_result(None)
                multiprocessing.connection.wait([process.sentinel])

        process._config[__name__] = _WorkerSetup(self._secrets)
        self._started.append(process)
        threading.Thread(target=start_and_outlive, name="engine-worker", daemon=True).start()
        started.result()

    @property
    def needs_the_caller_to_end(self) -> bool:
        """After SGLang has asked for that, since a worker has crashed or a SIGTERM has come."""
        if getattr(self.tokenizer_manager, "gracefully_exit", False):
            return True
        return bool(self._started) and not self.raises_after_a_crash

    def workers(self) -> list[Any]:
        """As psutil's processes. With `dp_size`, the schedulers are children of a controller."""
        import psutil

        try:
            roots = [psutil.Process(process.pid) for process in self._started]
            children = [child for root in roots for child in root.children()]
            return roots + [c for c in children if "sglang::scheduler" in " ".join(c.cmdline())]
        except psutil.NoSuchProcess:
            return []

    def end(self) -> None:
        """Returns when they are gone, and with them their memory and their ports."""
        import psutil

        if os.getpid() != self._owner_pid:  # a forked data loader has a copy of this object
            return
        workers = [p for p in (*self._started, *self._image_workers()) if p.is_alive()]
        tree = []
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(worker.pid)
                tree += [root, *root.children(recursive=True)]
        # All stop first: a rank that sees another one die would report a crash to the caller.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for member in tree:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(number)
        _wait_for_exit(workers, tree)
        self._started, self.tokenizer_manager = [], None

    def _image_workers(self) -> list[BaseProcess]:
        """A multimodal model's pool starts them only when a request needs them."""
        processor = getattr(self.tokenizer_manager, "mm_processor", None)
        pool = getattr(processor, "cpu_executor", None)
        return list((getattr(pool, "_processes", None) or {}).values())


class _WorkerSetup:
    """Acts when it is unpickled. A process hands its `_config` on to each one that it spawns."""

    def __init__(self, secrets: list[str]) -> None:
        self._secrets = secrets

    def __reduce__(self) -> tuple[object, ...]:
        return _set_up_worker, (self._secrets,)


def _set_up_worker(secrets: list[str]) -> _WorkerSetup:
    keys.hide_in_log(secrets)
    os.environ.pop(_KILLS_THE_GROUP, None)
    return _WorkerSetup(secrets)


def _keep_socket_contexts() -> None:
    """After a failed start. If ZMQ's is collected with its sockets, it waits for them for ever."""
    if zmq := sys.modules.get("zmq"):
        contexts = (item for item in gc.get_objects() if issubclass(type(item), zmq.Context))
        _socket_contexts.update(contexts)


def is_running(member: Any) -> bool:
    import psutil

    with suppress(psutil.NoSuchProcess):
        return bool(member.is_running() and member.status() != psutil.STATUS_ZOMBIE)
    return False


def _wait_for_exit(workers: list[BaseProcess], tree: list[Any]) -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    for worker in workers:
        worker.join(max(deadline - time.monotonic(), 0))
    while left := [member.pid for member in tree if is_running(member)]:
        if time.monotonic() > deadline:
            raise ServerTimeoutError(
                f"The engine's processes {left} still run {_EXIT_SECONDS} s after they were "
                "killed, and may hold GPU memory. Check the GPU and its driver."
            )
        time.sleep(_POLL_SECONDS)


@functools.cache
def _install_hooks() -> None:
    start = BaseProcess.start

    @functools.wraps(start)
    def start_for_its_owner(process: BaseProcess) -> None:
        if _this_thread.starting is None:
            start(process)
        else:
            _this_thread.starting.start(process, start)

    BaseProcess.start = start_for_its_owner  # type: ignore[method-assign,assignment]
    wrap_call(sglang("entrypoints.engine"), "kill_process_tree", _kill_for_engine)
    for name in ("managers.tokenizer_manager", "managers.multi_tokenizer_mixin"):
        if hasattr(module := imported(name), "kill_process_tree"):
            wrap_call(module, "kill_process_tree", _kill_at_exit)
    for name in ("entrypoints.engine", "connector.base_connector"):
        if hasattr(module := imported(name), "signal"):
            module.signal = SimpleNamespace(**{**vars(signal), "signal": _set_signal_handler})


def _kill_for_engine(
    kill: Callable[..., None], pid: int | None, include_parent: bool = True, **options: object
) -> None:
    """`Engine` kills in `shutdown`, and when a worker fails before the first request."""
    if _this_thread.stopping is not None:
        _this_thread.stopping.end()
    elif _this_thread.starting is not None:
        raise ServerStoppedError("The engine did not start. The cause is in SGLang's log, above.")
    elif include_parent:
        _kill_at_exit(kill, pid, include_parent, **options)
    else:  # the shutdown of an `Engine` that the caller built without us
        kill(pid, include_parent, **options)


def end_all_engines() -> None:
    for processes in _engines:
        processes.end()


def _kill_at_exit(
    kill: Callable[..., None], pid: int | None, include_parent: bool = True, **options: object
) -> None:
    """After a crash or a SIGTERM. The caller ends too, unless its calls can raise instead."""
    if pid != os.getpid():
        kill(pid, include_parent, **options)
        return
    can_raise = any(processes.raises_after_a_crash for processes in _engines)
    must_end = any(processes.needs_the_caller_to_end for processes in _engines) or not can_raise
    try:
        end_all_engines()
    finally:
        if include_parent and must_end:
            os.kill(pid, signal.SIGKILL)
            os._exit(1)  # the first process of a container cannot kill itself


def _set_signal_handler(number: int, handler: Any) -> object:
    """Only the main thread may set one, and SGLang does not always check."""
    if threading.current_thread() is threading.main_thread():
        return signal.signal(number, handler)
    return signal.getsignal(number)
