"""A remote raster that is opened again after a failed or incomplete response.

GDAL retries some statuses itself, but caches the body of a response that ends early.
"""

from collections.abc import Callable
from typing import Any

from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader

from cloudtag.data.io.retries import MAX_ATTEMPTS, retry_on
from cloudtag.data.io.sources import Source

_verified_headers: dict[tuple[Source, bool], int] = {}  # hashes


class RemoteDataset(DatasetReader):
    """Retries opening and reading.

    Args:
        source: A raster at a URL, or in an archive at one.
        **options: GDAL's open options.
    """

    def __init__(self, source: Source, **options: str) -> None:
        self._source = source
        self._open_options = options
        retry_on(RasterioIOError)(self._open)()

    def read(self, *args: Any, **kwargs: Any) -> Any:
        return self._call_with_retries(super().read, *args, **kwargs)

    def read_masks(self, *args: Any, **kwargs: Any) -> Any:
        return self._call_with_retries(super().read_masks, *args, **kwargs)

    @retry_on(RasterioIOError)
    def _call_with_retries(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.closed:
            self._open()
        try:
            return method(*args, **kwargs)
        except RasterioIOError:
            self.close()  # which discards GDAL's cached ranges of the file
            raise

    def _open(self) -> None:
        """Open the raster until its header equals an earlier one.

        GDAL reports no error for the tags and side files that a short response has cut off.
        """
        key = self._source, bool(self._open_options)
        previous = _verified_headers.get(key)
        assert self._source.remote_path
        for _ in range(MAX_ATTEMPTS):
            with self._source.remote_path.link_side_files() as link:
                path = link or self._source.gdal_path
                super().__init__(path, self._source.drivers, **self._open_options)
                header = self._hash_header()
            if header == previous:
                _verified_headers[key] = header
                return
            previous = header
            self.close()
        raise RasterioIOError("its header differs between requests")

    def _hash_header(self) -> int:
        """Return a hash of the metadata. Computing it makes GDAL open all side files."""
        georeferencing = None if self._open_options else (self.crs, tuple(self.transform))
        bands = self.descriptions, self.scales, self.offsets, self.nodatavals, self.mask_flag_enums
        return hash(repr((self.shape, self.rpcs, georeferencing, bands)))
