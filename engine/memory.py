"""Make glibc keep freed memory for the next step, instead of returning it to the system."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def reuse_large_blocks() -> None:
    """Make glibc reuse large blocks. By default, page faults cost a third of a training step.

    glibc cannot report or restore these settings, so only a program's entry point may call this.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # the largest that it accepts
        mallopt(_M_TRIM_THRESHOLD, 2**28)
        mallopt(_M_ARENA_MAX, 1)  # so that each thread reuses what another has freed


def release_unused_memory() -> None:
    """Return the free memory to the system, so that one stage's peak does not add to the next."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
