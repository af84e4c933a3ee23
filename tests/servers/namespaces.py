"""A network with only loopback, since torch and Mooncake bind every address; and a small disk."""

import ctypes
import fcntl
import functools
import os
import socket
import struct
from pathlib import Path

_NEW_NETWORK, _NEW_USER = 0x40000000, 0x10000000
_NEW_MOUNTS, _ALL_PRIVATE = 0x20000, 0x44000
_SET_FLAGS, _UP = 0x8914, 0x1


@functools.cache
def enter_own_namespace():
    """Moves this thread, and all that it starts, to a network that has only loopback.

    Returns why that failed, or None. Without root it works only while there is one thread.
    """
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.getuid(), os.getgid()
    if not hasattr(libc, "unshare"):
        return "this system has no network namespaces"
    if libc.unshare(_NEW_NETWORK) != 0:
        if not _may_configure_one(libc) or libc.unshare(_NEW_NETWORK | _NEW_USER) != 0:
            return "this user may not make a network namespace"
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _start_loopback()
    return None


def _start_loopback():
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _may_configure_one(libc):
    """Tried in a child, since some systems grant the namespace and no rights inside it."""
    child = os.fork()
    if child == 0:
        try:
            if libc.unshare(_NEW_NETWORK | _NEW_USER) == 0:
                _start_loopback()
                os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def mount_small_disk(folder, size):
    """For this thread and all that it starts. Returns whether that is allowed."""
    libc = ctypes.CDLL(None)
    return (
        enter_own_namespace() is None
        and libc.unshare(_NEW_MOUNTS) == 0
        and libc.mount(None, b"/", None, _ALL_PRIVATE, None) == 0
        and libc.mount(b"tmpfs", bytes(folder), b"tmpfs", 0, f"size={size}".encode()) == 0
    )


def unmount(folder):
    ctypes.CDLL(None).umount(bytes(folder))
