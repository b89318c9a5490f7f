"""Objects and prefixes on S3. Importing this module needs the extra `remote`."""

import os
import re
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import boto3
import botocore
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError
from rasterio.session import AWSSession, parse_bool

from cloudtag.data.io.remote_paths import FileStatus, RemotePath
from cloudtag.data.io.retries import CONNECT_TIMEOUT, GDAL_OPTIONS, MAX_ATTEMPTS, retry_on

_PUBLIC_ENDPOINT = re.compile(r"s3(\.[\w-]+)?\.amazonaws\.com")


class S3Path(RemotePath):
    """An object or a prefix. GDAL gets the credentials and the endpoint that boto3 uses."""

    is_s3 = True
    request_errors = BotoCoreError, ClientError, OSError
    credentials_hint = (
        "AWS_PROFILE or the access key. For a public bucket, set AWS_NO_SIGN_REQUEST=YES; for one "
        "where the requester pays, AWS_REQUEST_PAYER=requester"
    )

    def request_status(self) -> FileStatus:
        client, _ = _get_connection()
        try:
            head = client.head_object(Bucket=self._bucket, Key=str(self.key))
        except ClientError as error:
            if (code := error.response["Error"]["Code"]) not in ("403", "404"):
                raise
            return self._resolve_denial() if code == "403" else FileStatus()
        return _build_status(head["ContentLength"], head["ETag"])

    @retry_on(HTTPClientError, IncompleteReadError)  # botocore does not retry within a body
    def request_range(self, start: int, end: int) -> bytes:
        client, _ = _get_connection()
        byte_range = f"bytes={start}-{end - 1}"
        response = client.get_object(Bucket=self._bucket, Key=str(self.key), Range=byte_range)
        return bytes(response["Body"].read())

    def request_listing(self) -> dict[str, FileStatus]:
        client, _ = _get_connection()
        prefix = "".join(f"{part}/" for part in self.key.parts)
        paginator = client.get_paginator("list_objects_v2")
        statuses: dict[str, FileStatus] = {}
        for page in paginator.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
            statuses |= {x["Prefix"][:-1]: FileStatus() for x in page.get("CommonPrefixes", [])}
            for entry in page.get("Contents", []):
                statuses[entry["Key"]] = _build_status(entry["Size"], entry["ETag"])
        by_name = {key[len(prefix) :]: status for key, status in statuses.items()}
        return {name: by_name[name] for name in by_name if name not in ("", ".", "..")}

    @property
    def gdal_path(self) -> str:
        return str(self).replace("s3://", "/vsis3/", 1)

    def get_gdal_options(self) -> dict[str, Any]:
        with self.translate_errors():
            client, session = _get_connection()
            options = GDAL_OPTIONS | {"session": AWSSession(session, _is_unsigned())}
        endpoint = urlsplit(client.meta.endpoint_url)
        if not _PUBLIC_ENDPOINT.fullmatch(endpoint.netloc):
            options["AWS_S3_ENDPOINT"] = endpoint.netloc + endpoint.path.rstrip("/")
            options["AWS_VIRTUAL_HOSTING"] = "FALSE"
            options["AWS_HTTPS"] = "YES" if endpoint.scheme == "https" else "NO"
        return options

    def link_side_files(self) -> AbstractContextManager[None]:
        for file in self.list_side_files():
            file.read_range(0, 1)  # GDAL finds it, but would ignore it if access is denied
        return nullcontext()

    @property
    def _bucket(self) -> str:
        return self.root.removeprefix("s3://")

    def _resolve_denial(self) -> FileStatus:
        """Tell a denied key from a missing one, for which S3 answers 403 without ListBucket."""
        client, _ = _get_connection()
        with suppress(ClientError):
            page = client.list_objects_v2(Bucket=self._bucket, Prefix=str(self.key), MaxKeys=1)
            entries = [x for x in page.get("Contents", []) if x["Key"] == str(self.key)]
            return (
                _build_status(entries[0]["Size"], entries[0]["ETag"]) if entries else FileStatus()
            )
        return FileStatus(error="403 Forbidden: access is denied, or the key does not exist")


def _build_status(size: int, etag: str) -> FileStatus:
    return FileStatus(size, f"{size}:{etag}")


def _is_unsigned() -> bool:
    return bool(parse_bool(os.environ.get("AWS_NO_SIGN_REQUEST", "NO")))


def _get_connection() -> tuple[Any, boto3.Session]:
    """Return the S3 client and its session for this process and its current AWS variables."""
    variables = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _create_connection(os.getpid(), variables)  # a fork must not share its parent's sockets


@lru_cache(1)
def _create_connection(*_cache_key: object) -> tuple[Any, boto3.Session]:
    config = Config(
        signature_version=botocore.UNSIGNED if _is_unsigned() else None,
        connect_timeout=CONNECT_TIMEOUT,
        retries={"total_max_attempts": MAX_ATTEMPTS},
    )
    endpoint = os.environ.get("AWS_S3_ENDPOINT")  # GDAL's name; boto3 knows AWS_ENDPOINT_URL
    if endpoint and "://" not in endpoint:
        endpoint = f"http{'s' * parse_bool(os.environ.get('AWS_HTTPS', 'YES'))}://{endpoint}"
    session = boto3.Session()
    client = session.client("s3", endpoint_url=endpoint, config=config)
    if payer := os.environ.get("AWS_REQUEST_PAYER"):  # GDAL reads this variable itself
        client.meta.events.register(
            "provide-client-params.s3", lambda params, **_: params.update(RequestPayer=payer)
        )
    return client, session
