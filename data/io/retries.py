"""The timeouts and the retry policy of all requests."""

from collections.abc import Callable
from typing import Any

import tenacity

CONNECT_TIMEOUT = 5
READ_TIMEOUT = 60
MAX_ATTEMPTS = 4
FIRST_DELAY = 0.5  # seconds, doubled after each attempt
_MAX_DELAY = 30
_MAX_DURATION = 120

GDAL_OPTIONS: dict[str, Any] = {
    "CPL_VSIL_CURL_NON_CACHED": "/vsis3/:/vsicurl/",  # or a replaced file would read as before
    "GDAL_HTTP_CONNECTTIMEOUT": CONNECT_TIMEOUT,
    "GDAL_HTTP_LOW_SPEED_TIME": READ_TIMEOUT,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
    "GDAL_HTTP_MAX_RETRY": MAX_ATTEMPTS - 1,
    "GDAL_HTTP_RETRY_DELAY": str(FIRST_DELAY),
}


def retry_on(*errors: type[Exception]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that retries after `errors` with backoff, and reraises the last one."""
    return tenacity.retry(
        retry=tenacity.retry_if_exception_type(errors),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS) | tenacity.stop_after_delay(_MAX_DURATION),
        wait=_compute_delay,
        reraise=True,
    )


def _compute_delay(state: tenacity.RetryCallState) -> float:
    """Return the exponential backoff in seconds, or Retry-After if that is longer."""
    response = getattr(state.outcome and state.outcome.exception(), "response", None)
    retry_after = getattr(response, "headers", {}).get("Retry-After", "")
    backoff = FIRST_DELAY * 2.0 ** (state.attempt_number - 1)
    return min(max(backoff, int(retry_after) if retry_after.isdecimal() else 0), _MAX_DELAY)
