"""Runs one server, and ends all of its processes when it, a worker or the caller ends.

SGLang cannot do this itself: a killed server leaves its schedulers behind, and up to 0.5.9 a
killed scheduler leaves a server that waits forever.
"""

from __future__ import annotations

import ctypes
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

import psutil

from . import plan as plans
from .log import Log, errors_in

_POLL_SECONDS = 0.1
_SCAN_SECONDS = 1.0
_GRACE_SECONDS = 3.0  # for SGLang to log why a worker ended
_EXIT_SECONDS = 60.0  # for the kernel to free a killed process's GPU memory
_WORKERS = ("sglang::scheduler", "sglang::detokenizer", "sglang::data_parallel_controller")
_PR_SET_CHILD_SUBREAPER = 36


def main(source: IO[bytes]) -> None:
    with source:
        plan: plans.SupervisorPlan = pickle.load(source)
    sys.exit(Supervisor(plan).run())


class Supervisor:
    def __init__(self, plan: plans.SupervisorPlan) -> None:
        self._plan, self._log = plan, Log(plan.secrets)
        self._signals: list[int] = []
        self._worker_failed = False
        self._workers: dict[psutil.Process, str] = {}

    def run(self) -> int:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, lambda received, _: self._signals.append(received))
        # A failing worker sends this to its parent, which we are once the real one has ended.
        signal.signal(signal.SIGQUIT, lambda *_: setattr(self, "_worker_failed", True))
        if sys.platform == "linux":  # orphans then become our children, and can be found
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        # It carries the plan, and then stays open, so that the server notices if we are killed.
        source, pipe_to_server = os.pipe()
        server = subprocess.Popen(
            plans.command("server", source),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[source],
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
        os.close(source)
        assert server.stdout is not None
        copying = threading.Thread(
            target=self._log.copy_from, args=[server.stdout.fileno()], daemon=True
        )
        copying.start()
        try:
            with suppress(BrokenPipeError), open(pipe_to_server, "wb", closefd=False) as file:
                plans.write(file, self._plan.server)
            reason = self._wait(server)
            status = server.poll()
        finally:
            _kill_all_processes(server)
        copying.join(_GRACE_SECONDS)
        self._report(reason)
        return self._exit_code(status)

    def _exit_code(self, status: int | None) -> int:
        """As a shell reports it: 128 plus the number of a signal. None means that we killed it."""
        if status is None:
            return 128 + self._signals[0] if self._signals else 1
        return 128 + abs(status) if status < 0 else status

    def _wait(self, server: subprocess.Popen[bytes]) -> str:
        """Returns why the server must end."""
        next_scan, forwarded = 0.0, False
        has_parent = self._plan.parent is not None  # `launch` has one, and `serve` has none
        while server.poll() is None:
            if has_parent and os.getppid() != self._plan.parent:
                return "the process that launched it ended"
            if self._signals and (has_parent or len(self._signals) > 1):
                return "it was told to stop"
            if self._worker_failed:
                return "one of its workers failed"
            if self._signals and not forwarded:  # SGLang finishes its requests first
                server.send_signal(self._signals[0])
                forwarded = True
            if self._plan.watches_workers and not forwarded and time.monotonic() >= next_scan:
                next_scan = time.monotonic() + _SCAN_SECONDS
                if lost := self._lost_worker():
                    with suppress(subprocess.TimeoutExpired):
                        server.wait(_GRACE_SECONDS)
                    return lost
            time.sleep(_POLL_SECONDS)
        return f"it {_how_it_ended(server.returncode)}"

    def _lost_worker(self) -> str | None:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                title = "".join(process.cmdline()[:1]).strip()
                if title.startswith(_WORKERS):
                    self._workers[process] = title
        for process, title in self._workers.items():
            if not _is_alive(process):
                return f"its process {title} (pid {process.pid}) ended"
        return None

    def _report(self, reason: str) -> None:
        lines = self._log.recent()
        if self._plan.report is None:
            self._log.write(f"sglang-compat: the server stopped: {reason}.\n")
            return
        with suppress(OSError), open(self._plan.report, "wb") as file:
            pickle.dump(plans.Report(reason, errors_in(lines), "\n".join(lines)), file)


def _how_it_ended(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def _is_alive(process: psutil.Process) -> bool:
    try:
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _kill_all_processes(server: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, signal.SIGKILL)
    deadline = time.monotonic() + _EXIT_SECONDS
    while (left := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(left, timeout=_POLL_SECONDS)
