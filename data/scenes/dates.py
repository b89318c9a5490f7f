"""A scene's acquisition time, as ISO 8601 text in UTC: a date, or a date and a time."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

_YEAR = r"(?:19[7-9]|20\d)\d"
_DATE = re.compile(
    rf"(?<!\d)(?P<date>{_YEAR}(?P<separator>[-_.]?)\d\d(?P=separator)\d\d)"
    r"(?:T(?P<time>\d{6}))?(?!\d)"
)
# Providers' names, whose first date is the acquisition. Others may follow, as of the processing.
_PROVIDER_DATES = (
    (rf"S2[A-D]_MSIL(?:1C|2A)_({_YEAR}\d{{4}}T\d{{6}})", "%Y%m%dT%H%M%S"),
    (rf"L[COTEM]0\d_L\w{{3}}_\d{{6}}_({_YEAR}\d{{4}})_", "%Y%m%d"),
    (rf"L[COTEM]\d{{7}}({_YEAR}\d{{3}})[A-Z]{{3}}\d\d", "%Y%j"),
    (rf"HLS\.[LS]30\.T\w{{5}}\.({_YEAR}\d{{3}}T\d{{6}})", "%Y%jT%H%M%S"),
    (rf"M[OY]D\w+\.A({_YEAR}\d{{3}})\.", "%Y%j"),
)


def parse_timestamp(text: object) -> str:
    """Return the ISO 8601 `text` in UTC, to the second, or "" if it is no valid date.

    >>> parse_timestamp("2023-05-01T23:30:00.25-02:00"), parse_timestamp("20230501")
    ('2023-05-02T01:30:00Z', '2023-05-01')
    """
    text = str(text).strip()
    try:
        time = datetime.fromisoformat(text)
        time = time.astimezone(UTC) if time.tzinfo else time
    except (ValueError, OverflowError):
        return ""
    has_time = len(text) > len("YYYY-MM-DD")
    return f"{time.isoformat()[:19]}Z" if has_time else time.date().isoformat()


def read_item_timestamp(properties: Mapping[str, object]) -> str:
    """Return the acquisition time in a STAC item's `properties`, or "" if they have none."""
    return parse_timestamp(properties.get("datetime") or properties.get("start_datetime"))


def find_timestamp_in_name(name: str) -> str:
    """Return the acquisition time that a file's `name` states, or "" if it has none or several.

    >>> find_timestamp_in_name("HLS.L30.T10SEG.2020117T185141.v2.0")
    '2020-04-26T18:51:41Z'
    >>> find_timestamp_in_name("field_2021-07-04"), find_timestamp_in_name("20210101-20211231")
    ('2021-07-04', '')
    """
    for pattern, time_format in _PROVIDER_DATES:
        if match := re.search(pattern, name):
            with suppress(ValueError):
                time = datetime.strptime(match[1], time_format)
                return parse_timestamp(time if "T" in time_format else time.date())
    timestamps = [
        parse_timestamp("T".join(filter(None, [re.sub(r"\D", "", x["date"]), x["time"]])))
        for x in _DATE.finditer(name)
    ]
    valid = list(filter(None, timestamps))
    return valid[0] if len({get_date(timestamp) for timestamp in valid}) == 1 else ""


def get_date(timestamp: str) -> str:
    """Return the YYYY-MM-DD part of `timestamp`, which may be empty."""
    return timestamp.partition("T")[0]
