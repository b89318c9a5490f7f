"""Parse what a user gives as a scene's location: a local path or a URL.

A URL is shown and stored in a redacted form. Only this process can restore the full one.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TypeVar

from cloudtag.data.errors import SceneError
from cloudtag.data.io.handles import close_idle_datasets
from cloudtag.data.io.remote_paths import RemotePath, clear_caches

Location = Path | RemotePath
AnyLocation = TypeVar("AnyLocation", bound=Location)

_SCHEME = re.compile(r"(?i)(s3|https?)://")
# The parameters that grant access and select nothing: of S3, Google Cloud and CloudFront.
_CREDENTIAL = re.compile(
    r"(?i)(x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|policy|key-pair-id|awsaccesskeyid"
    r"|googleaccessid|access_token|api_?key)="
)
_AZURE_CREDENTIAL = re.compile(r"(sig|s[vsretip]|srt|sip|spr|sdd|ses|scid|s\w+oid|sk\w{1,5})=")
_QUERY_ID = "?query-id="
_SCENE_ID = "?scene-id="  # the same hash, which is also part of the scene's name
_HASH_LENGTH = 12
_signed_urls: dict[str, str] = {}


class SignedUrlCarrier:
    """Registers this process's URLs in a process that unpickles it, such as a spawned worker."""

    def __getstate__(self) -> dict[str, str]:
        return dict(_signed_urls)

    def __setstate__(self, urls: dict[str, str]) -> None:
        _signed_urls.update(urls)


def is_url(text: str) -> bool:
    """Return whether `text` is an s3://, http:// or https:// URL."""
    return bool(_SCHEME.match(text))


def is_web_path(location: Location) -> bool:
    """Return whether `location` is on an HTTP server, where directories cannot be listed."""
    return isinstance(location, RemotePath) and not location.is_s3


def redact_location(text: str) -> str:
    """Return a path as it is, or `register_url` of a URL."""
    return register_url(text) if is_url(text) else text


def register_url(url: str) -> str:
    """Return `url` without its password and query, which `parse_location` restores."""
    redacted = _redact_url(url)
    if redacted != url:
        _signed_urls[redacted] = url
    return redacted


def register_distinct_urls(urls: Iterable[str]) -> None:
    """Register `urls`, and raise a `SceneError` if two would get the same redacted form."""
    originals: dict[str, str] = {}
    for url in urls:
        redacted = register_url(url)
        if originals.setdefault(redacted, url).partition("?")[2] != url.partition("?")[2]:
            raise SceneError(
                f"{redacted}: two URLs differ only in their signatures, so they cannot be told "
                "apart. Give one of them, or download both."
            )


def disambiguate_names(locations: Sequence[Location]) -> list[Location]:
    """Return `locations`, with a `get_name_suffix` for the URLs that differ only in their query."""
    urls = {location for location in locations if isinstance(location, RemotePath)}
    counts = Counter((url.root, url.key) for url in urls)
    renamed: dict[Location, RemotePath] = {
        url: replace(url, query=url.query.replace(_QUERY_ID, _SCENE_ID))
        for url in urls
        if counts[url.root, url.key] > 1
    }
    _signed_urls.update({str(url): url.signed for url in renamed.values()})
    return [renamed.get(location, location) for location in locations]


def get_name_suffix(location: Location) -> str:
    """Return what `disambiguate_names` has added to the name of the scene at `location`."""
    is_renamed = isinstance(location, RemotePath) and location.query.startswith(_SCENE_ID)
    return f"-{str(location)[-_HASH_LENGTH:]}" if is_renamed else ""


def clear_metadata_cache() -> None:
    """Discard what is cached about files that may have changed: statuses, listings and headers."""
    clear_caches()
    close_idle_datasets()


def parse_location(text: str | os.PathLike[str] | RemotePath) -> Location:
    """Return the absolute local path or the remote path that `text` names."""
    if isinstance(text, RemotePath):
        return text
    if not (isinstance(text, str) and is_url(text)):
        return Path(text).expanduser().absolute()
    root, key, query = _parse_url(text)
    try:
        if root.startswith("s3"):
            from cloudtag.data.io.s3 import S3Path

            return S3Path(root, key)
        from cloudtag.data.io.web import WebPath
    except ModuleNotFoundError as error:
        raise SceneError(
            f"Scenes at a URL need the package {error.name}. Install cloudtag again with its "
            "extra [remote] or [all]."
        ) from error
    return WebPath(root, key, query, _signed_urls.get(register_url(text), ""))


def _redact_url(url: str) -> str:
    root, key, query = _parse_url(url)
    return "/".join([root, *key.parts]) + query


def _parse_url(url: str) -> tuple[str, PurePosixPath, str]:
    """Return the `root`, `key` and `query` of a remote path."""
    scheme, _, rest = url.partition("://")
    if scheme.casefold() == "s3":
        if re.match(r"[^/]*[:@]", rest):
            raise SceneError("An s3:// URL takes no key. Set AWS_PROFILE or AWS_ACCESS_KEY_ID.")
        bucket, _, path = rest.partition("/")
        return f"s3://{bucket}", PurePosixPath(path), ""
    rest, _, query = re.sub(r"^[^/]*@", "", rest).partition("?")
    host, _, path = rest.partition("/")
    return f"{scheme.casefold()}://{host}", PurePosixPath(path), _hash_query(query)


def _hash_query(query: str) -> str:
    """Return a query that holds a hash of the parameters of `query`, other than credentials."""
    if re.fullmatch(rf"(query|scene)-id=[\da-f]{{{_HASH_LENGTH}}}", query):
        return f"?{query}"
    parameters = [x for x in query.split("&") if x and not _CREDENTIAL.match(x)]
    if any(parameter.startswith("sig=") for parameter in parameters):
        parameters = [x for x in parameters if not _AZURE_CREDENTIAL.match(x)]
    digest = hashlib.sha256(os.fsencode("&".join(parameters))).hexdigest()
    return _QUERY_ID + digest[:_HASH_LENGTH] if parameters else ""
