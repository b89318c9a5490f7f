"""Make Luigi behave as a command-line tool, unless the user has configured it otherwise."""

import atexit
import errno
import gc
import io
import logging
import os
import sys

from luigi.configuration import get_config

from cloudtag.data.errors import CloudtagError, describe_missing_package
from cloudtag.engine.memory import reuse_large_blocks

_FAILURES = ["task_failed", "missing_data", "already_running", "scheduling_error", "not_run"]
_FAILURES += ["unhandled_exception"]  # as from an option that cannot be parsed
_ENVIRONMENT_FLAG = "CLOUDTAG_COMMAND_LINE"
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS)
_WRONG_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)


def is_worker_of_command_line() -> bool:
    """Whether `--workers` has spawned this process. It then imports the tasks by their own name."""
    return _ENVIRONMENT_FLAG in os.environ


def apply_defaults() -> None:
    """Set Luigi's return codes, log level and local scheduler, and set up the process."""
    os.environ[_ENVIRONMENT_FLAG] = "1"
    config = get_config()
    defaults = {("retcode", failure): "1" for failure in _FAILURES}
    # Only Luigi's own summary says why a central scheduler did not let a task run.
    defaults["core", "log_level"] = "INFO" if _has_central_scheduler() else "WARNING"
    defaults["core", "no_lock"] = "true"  # a lock on --out does this job, and says why it refuses
    if not _has_central_scheduler():
        defaults["core", "local_scheduler"] = "true"
    for (section, option), value in defaults.items():
        if not config.has_option(section, option):
            config.set(section, option, value)

    logging.getLogger("luigi-interface").addFilter(_strip_traceback)
    set_up_process()


def set_up_process() -> None:
    """Print our messages, unless logging has been set up, and end the process quickly."""
    reuse_large_blocks()
    os.environ.setdefault("OPJ_NUM_THREADS", "0")  # or each JPEG 2000 block starts its own threads
    atexit.register(gc.freeze)  # the last collections take longer than masking a chip
    logger = logging.getLogger("cloudtag")
    if not logger.hasHandlers():
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # names may be in any script
        logger.addHandler(logging.StreamHandler(sys.stdout))
        logger.setLevel(logging.INFO)
        logger.propagate = False


def _has_central_scheduler() -> bool:
    return any(argument.startswith("--scheduler-") for argument in sys.argv) or any(
        get_config().has_option("core", option)
        for key in ("host", "port", "url")
        for option in (f"scheduler_{key}", f"scheduler-{key}", f"default-scheduler-{key}")
    )


def _strip_traceback(record: logging.LogRecord) -> bool:
    """Replace the traceback in `record` by a message, if the user can fix the error."""
    error = record.exc_info[1] if record.exc_info else None
    if message := get_user_message(error):
        record.msg = message
        record.args = ()
        record.exc_info = None
    return True


def get_user_message(error: BaseException | None) -> str | None:
    """Return the message for `error` if the user can fix it, or else None."""
    if isinstance(error, OSError) and (remedy := _get_remedy(error)):
        return f"{error}. {remedy}, then run the same command again: finished work is kept."
    if isinstance(error, ModuleNotFoundError):
        return describe_missing_package(error)
    return str(error) if isinstance(error, CloudtagError) else None


def _get_remedy(error: OSError) -> str | None:
    if error.errno in _DISK_FULL:
        return "Make free space on the disk"
    if error.filename and error.errno in _DENIED:
        return "Check the permissions of that path"
    return "Check that path" if error.filename and error.errno in _WRONG_PATH else None
