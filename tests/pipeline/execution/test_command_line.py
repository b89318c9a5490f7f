import errno
import logging

import pytest

from cloudtag.pipeline.execution.command_line import _strip_traceback


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (OSError(errno.ENOSPC, "No space left"), "free space"),
        (OSError(errno.EACCES, "Permission denied", "out/masks"), "permissions"),
        (OSError(errno.ENOTDIR, "Not a directory", "out/masks"), "Check that path"),
        (OSError("libgomp.so.1: cannot open shared object file"), None),
        (OSError(errno.EMFILE, "Too many open files", "out/masks"), None),
        (ConnectionResetError(errno.ECONNRESET, "Reset by peer"), None),
    ],
)
def test_only_an_error_of_the_path_or_the_disk_loses_its_traceback(error, remedy):
    record = logging.makeLogRecord({"msg": "failed", "exc_info": (type(error), error, None)})
    _strip_traceback(record)
    assert (record.exc_info is None) == bool(remedy)
    assert (remedy or "failed") in record.getMessage()
