"""Files on HTTP servers. Importing this module needs the extra `remote`."""

import hashlib
import os
import posixpath
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from html import escape
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import requests
from rasterio import MemoryFile
from requests import codes
from requests.exceptions import ChunkedEncodingError

from cloudtag.data.io.remote_paths import FileStatus, RemotePath
from cloudtag.data.io.retries import CONNECT_TIMEOUT, GDAL_OPTIONS, READ_TIMEOUT, retry_on
from cloudtag.data.io.side_files import list_side_file_names

_SAMPLE_BYTES = 4096
_MAX_COPY_BYTES = 16 * 2**20
_SPARSE_FILE = (
    '<VSISparseFile><Length>{size}</Length><SubfileRegion><Filename relative="0">{target}'
    "</Filename><DestinationOffset>0</DestinationOffset><SourceOffset>0</SourceOffset>"
    "<RegionLength>{size}</RegionLength></SubfileRegion></VSISparseFile>"
)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_HTML = re.compile(rb"(?i)\s*<(!doctype )?html")


class WebPath(RemotePath):
    """One file on a server that supports range requests. JSON needs no such support."""

    request_errors = (OSError,)
    credentials_hint = "any password or signature in it"

    @property
    def name(self) -> str:
        return unquote(self.key.name).replace("/", "_")

    def is_file(self) -> bool:
        self.require_access()
        return super().is_file()

    def request_status(self) -> FileStatus:
        response, content = self._send_request(0, _SAMPLE_BYTES)
        headers = response.headers
        if response.status_code in (codes.not_found, codes.gone):
            return FileStatus()
        if not response.ok:
            return FileStatus(error=f"{response.status_code} {response.reason}")
        if _HTML.match(content):
            return FileStatus(error="the response is an HTML page")
        content_hash = hashlib.sha256(content).hexdigest()
        if response.status_code != codes.partial_content and content:
            return FileStatus(len(content), content_hash, content=content)
        if not (size := headers.get("Content-Range", "").rpartition("/")[2]).isdecimal():
            return FileStatus(
                error="the server does not support HTTP range requests: status "
                f"{response.status_code}, expected 206. Download the file"
            )
        # Stored runs hold signatures of this form.
        signature = f"bytes 0-0/{size}:{headers.get('ETag', '')}:{headers.get('Last-Modified', '')}"
        if self.query or "ETag" not in headers:  # an ETag is unique only for one URL
            signature += f":{content_hash[:16]}"
        return FileStatus(int(size), signature, content=content)

    def request_range(self, start: int, end: int) -> bytes:
        response, content = self._send_request(start, end)
        response.raise_for_status()
        if len(content) != end - start:
            raise OSError(f"received {len(content)} bytes, expected {end - start}")
        return content

    def list_side_files(self) -> list[Self]:
        files = [self._get_sibling(name) for name in list_side_file_names(self.key.name)]
        # Many servers answer 403 for any unknown name. One that answers 404 denies a real file.
        if any(file.get_status() == FileStatus() for file in files):
            for file in (file for file in files if file.get_status().error.startswith("403")):
                if self._get_sibling(f"missing-{file.key.name}").get_status() == FileStatus():
                    file.require_access()
        ignored = "", self.get_status().signature  # a server may ignore the path's last part
        return [file for file in files if file.get_status().signature not in ignored]

    @property
    def gdal_path(self) -> str:
        return f"/vsicurl/{self._url}"

    @contextmanager
    def link_side_files(self) -> Iterator[str | None]:
        """Link the raster and a copy of each side file in an in-memory directory.

        GDAL derives a side file's path by appending to the raster's, which fails after a query.
        """
        if not (side_files := self.list_side_files()):
            yield None
            return
        directory = uuid.uuid4().hex
        with ExitStack() as stack:

            def write_memory_file(name: str, content: bytes) -> str:
                file = stack.enter_context(MemoryFile(dirname=directory, filename=name))
                file.write(content)
                return str(file.name)

            for file in (*side_files, self):
                size = file.get_status().size
                target = file.gdal_path
                if file is not self and size <= _MAX_COPY_BYTES:
                    target = write_memory_file(f"copy-{file.name}", file.read_range(0, size))
                description = _SPARSE_FILE.format(size=size, target=escape(target, quote=False))
                link = write_memory_file(file.name, description.encode())
            yield f"/vsisparse/{link}"

    def get_gdal_options(self) -> dict[str, Any]:
        return GDAL_OPTIONS | {
            "CPL_VSIL_CURL_USE_HEAD": "NO",  # a signature for GET is not valid for HEAD
            # Left to itself, GDAL would request dozens of names at each opening.
            "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE" if self.list_side_files() else "EMPTY_DIR",
        }

    @property
    def _url(self) -> str:
        return self.signed or str(self)

    def _get_sibling(self, name: str) -> Self:
        """Return the file `name` in the same directory, with the same password and query."""
        parts = urlsplit(self._url)
        url = parts._replace(path=posixpath.join(posixpath.dirname(parts.path), name)).geturl()
        return replace(self, key=self.key.with_name(name), signed=url)

    @retry_on(requests.ConnectionError, requests.Timeout, requests.HTTPError, ChunkedEncodingError)
    def _send_request(self, start: int, end: int) -> tuple[requests.Response, bytes]:
        """GET a range. The body is b"" if it is a whole file, larger than `end` and not JSON."""
        headers = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        timeout = CONNECT_TIMEOUT, READ_TIMEOUT
        session = _get_session(os.getpid())
        with session.get(self._url, headers=headers, stream=True, timeout=timeout) as response:
            if response.status_code in _TRANSIENT_STATUSES:
                response.raise_for_status()
            is_json = "json" in response.headers.get("Content-Type", "") + self.suffix
            is_large = int(response.headers.get("Content-Length", end + 1)) > end
            if response.status_code == codes.ok and is_large and not is_json:
                return response, b""
            bounds = re.match(r"bytes (\d+)-(\d+)", response.headers.get("Content-Range", ""))
            if bounds and len(response.content) <= int(bounds[2]) - int(bounds[1]):
                raise ChunkedEncodingError(f"the response ended before {bounds[0]}")
            return response, response.content


@cache
def _get_session(_process_id: int) -> requests.Session:
    """Return the connection pool of one process: a fork must not share its parent's sockets."""
    return requests.Session()
