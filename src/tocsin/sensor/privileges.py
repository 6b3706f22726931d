"""Giving up the rights that were needed only to open a capture or a port."""

import ctypes
import os
import struct
import sys

import tocsin
from tocsin.errors import TocsinError

_CAPABILITY_VERSION_3 = 0x20080522
_PR_SET_NO_NEW_PRIVS = 38


def drop_privileges(user: str | None) -> None:
    """Become `user`, or else whoever called sudo, and keep no capability even as root.

    Capabilities belong to threads, so call this before any library has started one.
    """
    if sys.platform != "win32" and os.geteuid() == 0:
        user = user or os.environ.get("SUDO_USER")
    if user:
        _become(user)
    if sys.platform == "linux":
        libc = ctypes.CDLL(None, use_errno=True)
        header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
        on = map(ctypes.c_ulong, (1, 0, 0, 0))
        if libc.capset(header, bytes(24)) or libc.prctl(_PR_SET_NO_NEW_PRIVS, *on):
            raise TocsinError(f"Cannot drop privileges: {os.strerror(ctypes.get_errno())}.")
    for needed in (tocsin.__file__, os.__file__):
        if not os.access(needed, os.R_OK):
            raise TocsinError(
                f"Without privileges, {needed} cannot be read. Name a user who can with --user."
            )


def _become(user: str) -> None:
    if sys.platform == "win32":
        raise TocsinError("--user needs Linux or another Unix.")
    import pwd

    try:
        account = pwd.getpwnam(user)
        if account.pw_uid != os.geteuid():
            os.initgroups(user, account.pw_gid)
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
            os.environ["HOME"] = account.pw_dir  # Where compiled kernels are kept.
    except KeyError:
        raise TocsinError(f'There is no user "{user}".') from None
    except PermissionError:
        raise TocsinError(f'Only root can change to the user "{user}".') from None
