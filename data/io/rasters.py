"""Open rasters, and describe the grids that they lie on."""

import copy
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.env import get_gdal_config, getenv, hasenv, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.session import DummySession
from rasterio.windows import Window

from cloudtag.data.errors import CloudtagError, SceneError
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.files import get_file_signature
from cloudtag.data.io.handles import borrow_dataset
from cloudtag.data.io.locations import Location, is_url, parse_location
from cloudtag.data.io.redaction import redact_logs
from cloudtag.data.io.sources import Source
from cloudtag.data.io.truncation import require_complete
from cloudtag.data.shared_context import ignore_warnings, share_context

_METRES_PER_DEGREE = 111_200
_NEGLIGIBLE_DISTORTION = 0.01  # so that a UTM scene's pixels keep their round size
_MAX_TILE_WIDTH = 2048  # a wider block is a strip
_CACHE_OPTION = "GDAL_CACHEMAX"
_CACHE_BYTES = 32 * 2**20  # GDAL's default is 5 % of the machine's memory
_STRIP_CACHE_BYTES = 384 * 2**20
_minimum_cache_bytes = 0


@contextmanager
def open_raster(
    path: Path | Source,
    error: type[CloudtagError] = SceneError,
    is_held: bool = False,
    use_overviews: bool = True,
    skips_geokeys: bool = False,
) -> Iterator[DatasetReader]:
    """Open a raster for reading in this thread.

    Args:
        path: A local file, a URL or an archive member.
        error: Raised if the raster, or any pixel that is read from it, is damaged.
        is_held: Keep the dataset open, with its decoded blocks, for the next window.
        use_overviews: If False, decimated reads use the full resolution. Read only pixels from
            such a dataset: GDAL returns an uninitialised transform if the file has none.
        skips_geokeys: Ignore a GeoTIFF's CRS and transform, which take longer to read than a chip.
    """
    source = path if isinstance(path, Source) else Source(path)
    open_dataset = (
        partial(_open_held, source, use_overviews)
        if is_held
        else partial(_open_dataset, source, use_overviews, skips_geokeys)
    )
    with (
        redact_logs() if source.remote_path else nullcontext(),
        translate_gdal_errors(source, error),
        enter_gdal_env(**source.get_gdal_options()),
        borrow_dataset((source, get_file_signature(source.file), use_overviews), open_dataset)
        if is_held
        else open_dataset() as dataset,
    ):
        yield dataset


def list_dataset_files(source: Source, dataset: DatasetReader) -> tuple[Location, ...]:
    """Return the files whose content decides a raster's pixels, starting with its own.

    Call it last: listing them makes GDAL discard the cached header of a remote file.

    Args:
        source: The raster.
        dataset: The raster, opened.
    """
    # A GIS writes statistics and overviews beside any file that it displays.
    names = [] if source.member else [x for x in dataset.files if not x.endswith((".xml", ".ovr"))]
    if source.remote_path:  # as the sources of a VRT
        urls = [x.replace("/vsis3/", "s3://", 1).removeprefix("/vsicurl/") for x in names[1:]]
        names = list(filter(is_url, urls))
    return source.file, *(file for file in map(parse_location, names) if file.is_file())


@contextmanager
def translate_gdal_errors(source: Source, error: type[CloudtagError]) -> Iterator[None]:
    """Turn GDAL's errors into the class `error`, with a message that names `source`."""
    try:
        yield
    except UnicodeError:
        raise error(
            f"{source}: its path, or text in its header, is not UTF-8, which rasterio needs. "
            "Rename it, or export it again."
        ) from None
    except (RasterioError, CPLE_BaseError) as failure:
        cause = str(failure.__cause__ or failure).rstrip(".")
        remedy = "Download or export it again"
        if source.remote_path:
            cause = source.remote_path.redact_secrets(cause)
            remedy = f"Check the network, the file, and {source.remote_path.credentials_hint}"
        elif source.member:
            remedy = "Unpack the archive, or else download it again"
        # Not chained, since GDAL's message may hold a URL's secrets.
        raise error(f"{source}: cannot be read as a raster ({cause}). {remedy}.") from None


@contextmanager
def enter_gdal_env(**options: Any) -> Iterator[None]:
    """Enter the environment for rasterio calls in this thread.

    Outside it, rasterio creates a boto3 session for each call if AWS keys are in the environment.

    Args:
        **options: Arguments of `rasterio.Env`. No credentials are looked up without a `session`.
    """
    with _override_process_settings(), rasterio.Env(**{"session": DummySession()} | options):
        yield


def _reserve_strip_cache() -> None:
    """Enlarge the block cache in this and every later GDAL environment, to a row of strips."""
    global _minimum_cache_bytes
    _minimum_cache_bytes = _STRIP_CACHE_BYTES
    set_gdal_config(_CACHE_OPTION, max(get_gdal_config(_CACHE_OPTION), _STRIP_CACHE_BYTES))


@share_context
def _override_process_settings() -> Iterator[None]:
    """Limit the block cache and accept rasters without georeferencing. Both are process-wide."""
    original_bytes = get_gdal_config(_CACHE_OPTION)
    is_configured = _CACHE_OPTION in os.environ or (hasenv() and _CACHE_OPTION in getenv())
    cache_bytes = original_bytes if is_configured else _CACHE_BYTES
    set_gdal_config(_CACHE_OPTION, max(cache_bytes, _minimum_cache_bytes))
    with ignore_warnings(NotGeoreferencedWarning, "cloudtag|rasterio"):
        yield
    set_gdal_config(_CACHE_OPTION, original_bytes)


def _open_dataset(
    source: Source, use_overviews: bool, skips_geokeys: bool = False
) -> DatasetReader:
    options = {} if use_overviews else {"OVERVIEW_LEVEL": "NONE"}
    if skips_geokeys:
        options["GEOREF_SOURCES"] = "PAM"  # NONE would also ignore the nodata in an .aux.xml
    if source.remote_path:
        from cloudtag.data.io.remote_dataset import RemoteDataset  # needs the extra `remote`

        dataset = RemoteDataset(source, **options)
    else:  # `rasterio.open` takes no list of drivers
        dataset = DatasetReader(source.gdal_path, source.drivers, **options)
    require_complete(source, dataset)
    return dataset


def _open_held(source: Source, use_overviews: bool) -> DatasetReader:
    dataset = _open_dataset(source, use_overviews)
    if use_overviews and source.member and (not source.is_alone or dataset.tags(ns="OVERVIEWS")):
        # An overview file in an archive could be a VRT that refers to the user's other files.
        dataset = _open_dataset(source, use_overviews=False)
    if dataset.block_shapes[0][1] > _MAX_TILE_WIDTH:
        _reserve_strip_cache()
    return dataset


def convert_to_window(box: Box) -> Window:
    """Return `box` as a rasterio window."""
    return Window.from_slices(*box.slices)


@dataclass(frozen=True)
class Grid:
    """A raster's size and georeferencing: a transform, ground control points or RPCs."""

    height: int
    width: int
    crs: CRS | None = None
    transform: Affine | None = None
    gcps: Any = field(default=None, compare=False, repr=False)
    rpcs: Any = field(default=None, compare=False, repr=False)

    @classmethod
    def from_dataset(cls, dataset: DatasetReader) -> "Grid":
        """Return the grid of `dataset`."""
        points, points_crs = dataset.gcps
        transform = dataset.transform
        return cls(
            dataset.height,
            dataset.width,
            dataset.crs or points_crs,
            None if transform.is_identity or transform.is_degenerate else transform,
            points or None,
            dataset.rpcs,
        )

    @property
    def bounds(self) -> Box:
        return Box(0, 0, self.height, self.width)

    @property
    def is_mapped(self) -> bool:
        return self.crs is not None and self.transform is not None

    @property
    def pixel_size(self) -> float | None:
        """The edge length, in metres on the ground, of a square as large as the central pixel."""
        nominal = self._compute_nominal_size()
        if not (nominal and self.to_ground):
            return nominal
        size = math.sqrt(abs(self.to_ground.determinant))
        return nominal if math.isclose(size, nominal, rel_tol=_NEGLIGIBLE_DISTORTION) else size

    @cached_property
    def to_ground(self) -> Affine | None:
        """The map from steps (columns, rows) at the centre to metres (true east, true north)."""
        if self.crs is None or self.transform is None:
            return None
        centre = self.transform @ Affine.translation(self.width / 2, self.height / 2)
        xs, ys = zip(centre @ (0, 0), centre @ (1, 0), centre @ (0, 1), strict=True)
        try:  # geocentric coordinates have no seam at the poles or at the antimeridian
            with enter_gdal_env():
                points = np.array(warp.transform(self.crs, "EPSG:4978", xs, ys, np.zeros(3))).T
        except CPLE_BaseError:  # not on the Earth
            return None
        if not np.isfinite(points).all():
            return None
        longitude = math.atan2(points[0, 1], points[0, 0])
        east = np.array([-math.sin(longitude), math.cos(longitude), 0])
        north = np.cross(points[0] / np.linalg.norm(points[0]), east)
        (a, b), (d, e) = (np.stack([east, north]) @ (points[1:] - points[0]).T).tolist()
        return Affine(a, b, 0, d, e, 0) if a * e != b * d else None

    def _compute_nominal_size(self) -> float | None:
        if self.crs is None or self.transform is None:
            return None
        size = math.sqrt(abs(self.transform.determinant))
        if self.crs.is_projected:
            return float(size * self.crs.linear_units_factor[1])
        _, latitude = self.transform @ (self.width / 2, self.height / 2)
        if self.crs.is_geographic and abs(latitude) < 90:
            return size * _METRES_PER_DEGREE * math.sqrt(math.cos(math.radians(latitude)))
        return None

    def matches(self, other: "Grid") -> bool:
        """Return whether `other` has the same size and, where known, the same georeferencing."""
        if self.bounds != other.bounds:
            return False
        if self.transform is None or other.transform is None:
            return True
        same_crs = self.crs is None or other.crs is None or self.crs == other.crs
        to_other = ~other.transform @ self.transform
        offsets = [
            abs(moved - fixed)
            for corner in ((0, 0), (self.width, self.height))
            for moved, fixed in zip(to_other @ corner, corner, strict=True)
        ]
        return same_crs and max(offsets) < 0.1

    def crop(self, box: Box) -> "Grid":
        """Return the grid of `box`, which may extend past this one."""
        points = [
            GroundControlPoint(point.row - box.top, point.col - box.left, point.x, point.y, point.z)
            for point in self.gcps or ()
        ]
        rpcs = copy.copy(self.rpcs)
        if rpcs:
            rpcs.line_off, rpcs.samp_off = rpcs.line_off - box.top, rpcs.samp_off - box.left
        transform = self.transform and self.transform @ Affine.translation(box.left, box.top)
        return Grid(*box.shape, self.crs, transform, points or None, rpcs)

    def get_profile(self) -> dict[str, Any]:
        """Return the arguments that put a new raster on this grid."""
        profile = {
            f.name: value for f in fields(Grid) if (value := getattr(self, f.name)) is not None
        }
        # rasterio writes control points only beside a CRS, if need be an empty one.
        return {"crs": CRS(), **profile} if self.gcps else profile

    def __str__(self) -> str:
        size = f"{self.width} x {self.height} px"
        if self.transform is None:
            return f"{size}, no map grid"
        step_x, _, left, _, step_y, top = self.transform[:6]
        return (
            f"{size} of {step_x:.10g} x {-step_y:.10g} from ({left:.10g}, {top:.10g}) "
            f"in {self.crs or 'no CRS'}"
        )
