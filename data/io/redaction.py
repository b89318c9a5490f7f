"""Keep the passwords and queries of URLs out of messages and logs."""

import logging
import re
from collections.abc import Iterator

from cloudtag.data.shared_context import share_context

_URL_LOGGERS = "rasterio._base", "rasterio._env", "rasterio._err", "urllib3.connectionpool"


def redact_urls(text: str) -> str:
    """Return `text` without the passwords and queries of any URLs in it."""
    return re.sub(r"\?\S+=\S*|(?<=://)[^/\s]*@", "", text)


@share_context
def redact_logs() -> Iterator[None]:
    """Apply `redact_urls` to the records of the libraries that log whole URLs."""
    for name in _URL_LOGGERS:
        logging.getLogger(name).addFilter(_redact_record)
    yield
    for name in _URL_LOGGERS:
        logging.getLogger(name).removeFilter(_redact_record)


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg = redact_urls(record.getMessage())
    record.args = ()
    return True
