"""Where a raster is: in a file of its own, or inside an archive that is read without unpacking."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Any

from cloudtag.data.errors import SceneError
from cloudtag.data.io.locations import Location
from cloudtag.data.io.remote_paths import RemotePath

# RuntimeError is zipfile's answer to a password, and to a compression that it lacks.
READ_ERRORS = (OSError, EOFError, RuntimeError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
_MEMBER_DRIVERS = ["GTiff", "JP2OpenJPEG", "PNG", "JPEG", "WEBP", "BMP", "GIF", "NITF", "HFA"]
_MEMBER_DRIVERS += ["ENVI", "EHdr"]


@dataclass(frozen=True)
class Source:
    """A file, or a member of an archive.

    Attributes:
        file: The file or the archive.
        member: The path within the archive, if any.
        is_alone: Whether the archive holds no side files.
    """

    file: Location
    member: str = ""
    is_alone: bool = field(default=False, compare=False)

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name or self.file.name

    @property
    def remote_path(self) -> RemotePath | None:
        return self.file if isinstance(self.file, RemotePath) else None

    @property
    def is_slow(self) -> bool:
        is_jp2 = self.name.casefold().endswith((".jp2", ".j2k"))
        is_deflated = self.member and self.file.suffix.casefold() != ".tar"
        return bool(is_jp2 or is_deflated or self.remote_path)

    @property
    def gdal_path(self) -> str:
        file = self.remote_path.gdal_path if self.remote_path else str(self.file)
        return f"/vsi{self._archive_type}/{{{file}}}/{self.member}" if self.member else file

    @property
    def drivers(self) -> list[str] | None:
        """The GDAL drivers that may open it, or None for all.

        An archive may not use a format such as VRT, which could point at any file of the user's.
        """
        return _MEMBER_DRIVERS if self.member else None

    def get_gdal_options(self) -> dict[str, Any]:
        """Return the arguments of `rasterio.Env` for opening and reading it."""
        # GDAL would leave a .properties file beside each .tar.gz that it reads.
        # GDAL's shortcut for a whole PNG does not notice that one is truncated.
        options = {"CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO", "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO"}
        # Users often set EMPTY_DIR for speed, with which GDAL ignores all side files.
        options["GDAL_DISABLE_READDIR_ON_OPEN"] = "FALSE"
        if not (self.remote_path or self.member):
            # In a longer directory, testing for each side file is quicker than listing it.
            options["GDAL_READDIR_LIMIT_ON_OPEN"] = "100"
        if self.remote_path or (self.member and self._archive_type == "tar"):
            # Options hold for the calling thread alone, so a driver (JP2, VRT) must start no other.
            options |= {"GDAL_NUM_THREADS": "1", "VRT_NUM_THREADS": "1"}
        return options | (self.remote_path.get_gdal_options() if self.remote_path else {})

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield its bytes as a seekable file. A damaged one raises one of READ_ERRORS."""
        with self.file.open("rb") as file:
            if not self.member:
                yield file
            elif self._archive_type == "zip":
                with zipfile.ZipFile(file) as archive, archive.open(self.member) as member:
                    yield member
            else:
                with tarfile.open(fileobj=file) as tar:
                    names = self.member, f"./{self.member}"
                    content = tar.extractfile(
                        next(e for e in tar if e.isfile() and e.name in names)
                    )
                    assert content is not None
                    yield content

    @contextmanager
    def open_checked(self) -> Iterator[IO[bytes]]:
        """Like `open`, but a damaged file raises a `SceneError`."""
        try:
            with self.open() as file:
                yield file
        except READ_ERRORS as error:
            cause = str(error).splitlines()[0].rstrip(":") if str(error) else "it ends early"
            cause = self.remote_path.redact_secrets(cause) if self.remote_path else cause
            raise SceneError(f"{self.file}: cannot be read ({cause}). Download it again.") from None

    def read(self, limit: int) -> bytes:
        """Return the whole of a metadata file, of at most `limit` bytes."""
        with self.open_checked() as file:
            content = file.read(limit + 1)
        if len(content) > limit:
            raise SceneError(
                f"{self}: past the limit of {limit >> 20} MiB for metadata. Download it again."
            )
        return content

    @property
    def _archive_type(self) -> str:
        return "zip" if self.file.suffix.casefold() == ".zip" else "tar"

    def __str__(self) -> str:
        return f"{self.file}/{self.member}" if self.member else str(self.file)
