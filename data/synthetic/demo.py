"""Synthetic scenes with their truth and tags, for the demo and the tests."""

from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine

from cloudtag.data.grid.windows import Box
from cloudtag.data.io.geotiff import write_layer
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.tags import build_tag_row
from cloudtag.data.labels.tiles import Tile, TileTag
from cloudtag.data.synthetic.painting import Painter, generate_fractal_field

BANDS = ("blue", "green", "red", "nir")
_SCALE = 0.0001
_COVERS = {
    "water": (0.085, 0.06, 0.04, 0.02),
    "forest": (0.085, 0.075, 0.05, 0.28),
    "grass": (0.1, 0.105, 0.08, 0.36),
    "soil": (0.135, 0.14, 0.16, 0.25),
    "sand": (0.19, 0.23, 0.29, 0.37),
}


def generate_landscape(rng: np.random.Generator, size: int, dryness: float = 0.0) -> np.ndarray:
    """Return cloudless (BANDS, size, size) reflectance: lakes, rivers, fields, woods and hills.

    Args:
        rng: The random generator.
        size: Height and width in pixels.
        dryness: Higher values give more soil and sand, and less vegetation.
    """
    water, forest, grass, soil, sand = np.array(list(_COVERS.values()), np.float32)[..., None, None]
    height = generate_fractal_field(rng, size, 500, 2.0)
    dry = np.clip(generate_fractal_field(rng, size, 400, 1.4) * 0.4 + dryness + 0.3, 0, 2)
    wild = forest + (soil - forest) * np.minimum(dry, 1) + (sand - soil) * np.maximum(dry - 1, 0)
    plots = rng.random((size // 14 + 1, size // 22 + 1), np.float32)
    crop = cv2.resize(plots, (size, size), interpolation=cv2.INTER_NEAREST)
    is_farmed = (height < 0.2) & (generate_fractal_field(rng, size, 250, 2.2) > 0.6 * dryness)
    image = np.where(is_farmed, grass + (soil - grass) * crop, wild)
    slope = np.gradient(height, axis=0) * np.clip(height, 0, 1.5)
    image *= np.clip(1 + 2.0 * slope, 0.6, 1.4) + 0.03 * generate_fractal_field(rng, size, 12, 1.0)
    is_river = (np.abs(generate_fractal_field(rng, size, 700, 2.8)) < 0.02) & (height < 0.8)
    image = np.where((height < -1.1) | is_river, water, image)
    return np.asarray(image + rng.normal(0, 0.001, image.shape), np.float32)


def generate_cloudy_scene(seed: int, size: int = 768) -> tuple[np.ndarray, np.ndarray]:
    """Return (BANDS, size, size) reflectance and its boolean cloud mask.

    Args:
        seed: Also selects the cloud type: `seed % 3` gives cumulus, cirrus or both.
        size: Height and width in pixels.
    """
    rng = np.random.default_rng(seed)
    ground = generate_landscape(rng, size, dryness=rng.uniform(-0.4, 0.9))
    painter = Painter(BANDS, rng, field_count=12)
    kinds = [
        (painter.paint_cumulus,),
        (painter.paint_cirrus,),
        (painter.paint_cumulus, painter.paint_cirrus),
    ][seed % 3]
    while True:
        image = ground.copy()
        cloud = np.any([paint(image) for paint in kinds], axis=0)
        # Draw again until the cloud has enough contrast and leaves some tiles clear.
        clear = np.mean([tile.tag is TileTag.CLEAR for tile in derive_tiles(cloud, size // 6)])
        if clear > 0.15 and cloud.mean() > 0.1 and np.median((image - ground)[0][cloud]) > 0.04:
            return image, cloud


def derive_tiles(cloud: np.ndarray, size: int) -> list[Tile]:
    """Return tiles that cover a cloud mask, each with its true tag.

    Args:
        cloud: (H, W) booleans.
        size: Tile size in pixels.
    """
    fractions = {
        box: cloud[box.slices].mean() for box in Box.from_shape(cloud.shape).split_into_tiles(size)
    }
    return [Tile(box, TileTag.from_cloud_fraction(fraction)) for box, fraction in fractions.items()]


def derive_tag_rows(scene: str, cloud: np.ndarray, size: int) -> list[dict[str, object]]:
    """Return the rows of a tag file that is true to a cloud mask.

    Args:
        scene: The scene's name.
        cloud: (H, W) booleans.
        size: Tile size in pixels.
    """
    return [build_tag_row(scene, tile) for tile in derive_tiles(cloud, size)]


def build_grid(shape: tuple[int, ...], index: int = 0) -> Grid:
    """Return a 30 m UTM grid for the last two axes of `shape`, 30 km further east per `index`."""
    transform = Affine(30, 0, 500_000 + 30_000 * index, 0, -30, 5_000_000)
    return Grid(shape[-2], shape[-1], rasterio.CRS.from_epsg(32633), transform)


def write_scene(path: Path, image: np.ndarray, index: int = 0) -> None:
    """Write a uint16 GeoTIFF with band descriptions and scale tags.

    Args:
        path: The file to write.
        image: (BANDS, H, W) reflectance, with NaN for nodata.
        index: Selects the footprint, as in `build_grid`.
    """
    profile = {"count": len(BANDS), "dtype": "uint16", "nodata": 0, "compress": "deflate"}
    with rasterio.open(
        path, "w", "GTiff", **build_grid(image.shape, index).get_profile(), **profile
    ) as dataset:
        dataset.write(np.nan_to_num(np.clip(image / _SCALE, 1, None).round()).astype(np.uint16))
        dataset.descriptions = BANDS
        dataset.scales = [_SCALE] * len(BANDS)


def write_truth(path: Path, cloud: np.ndarray, index: int = 0) -> None:
    """Write a binary truth mask on the grid of `write_scene`.

    Args:
        path: The file to write.
        cloud: (H, W) booleans.
        index: Selects the footprint, as in `build_grid`.
    """
    mask = cloud.astype(np.uint8)
    write_layer(
        path, lambda box: mask[box.slices], build_grid(mask.shape, index), "painted cloud", None
    )
