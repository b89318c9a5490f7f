"""The tiles that the ready model learns from, real and painted, as files in one directory."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch

from cloudtag.data.io.files import write_atomically
from cloudtag.data.labels.codings import NODATA, convert_to_fractions
from cloudtag.data.resources import get_thread_count
from cloudtag.engine.sampling import WeightedChoice, find_small_clouds
from cloudtag.fusion.layers import round_to_percent
from cloudtag.pixel_nets.ready.band_synthesis import synthesise_bands
from cloudtag.pixel_nets.ready.painting import TilePainter, is_donor
from cloudtag.pixel_nets.ready.recipe import BANDS, BLUE, DATASETS, TILE_SIZE, ReadyRecipe
from cloudtag.pixel_nets.ready.tiles import (
    SNOW_THRESHOLD,
    LabelledScene,
    TrainingTile,
    build_mosaic,
    count_tiles,
    read_tiles,
)

PAINTED_CLOUD = "painted cloud"
PAINTED_GROUND = "painted ground"
_PAINTED_CHUNK_SIZE = 25  # tiles from one set of noise fields
_MAX_CLEAR_COVER = 0.01
_METADATA = np.dtype(
    [
        ("dataset", "U16"),
        ("has_band", bool, len(BANDS)),
        ("is_synthetic", bool, len(BANDS)),
        ("is_picture", bool),
        ("is_surface", bool),
        ("is_coarse", bool),
        ("is_reduced", bool),
        ("darkest_blue", np.float32),
        ("valid_fraction", np.float32),
        # Fractions of the valid pixels
        ("known_fraction", np.float32),
        ("cloud_fraction", np.float32),
        ("snow_fraction", np.float32),
    ]
)


@dataclass(frozen=True)
class TilePool:
    images: np.ndarray  # (N, BANDS, H, W) float16 reflectance
    labels: np.ndarray  # (N, 4, H, W) percent or NODATA: the target, and small clouds
    metadata: np.ndarray  # (N,) records

    def read_tile(self, index: int) -> TrainingTile:
        record = self.metadata[index]
        return TrainingTile(
            self.images[index].astype(np.float32),
            convert_to_fractions(self.labels[index, :3]),
            self.labels[index, 3] != NODATA,
            tuple(record["has_band"]),
            record["is_picture"],
            record["darkest_blue"],
        )

    def write_tile(self, index: int, tile: TrainingTile) -> None:
        cloud = tile.target[0]
        self.images[index] = tile.image
        self.labels[index, :3] = round_to_percent(tile.target)
        self.labels[index, 3] = 100 * find_small_clouds(cloud > 0.5)
        np.copyto(self.labels[index], NODATA, where=~tile.is_valid)
        record = self.metadata[index]
        for name in ("has_band", "is_picture", "darkest_blue"):
            record[name] = getattr(tile, name)
        record["valid_fraction"] = tile.is_valid.mean()
        for name, pixels in (
            ("known_fraction", cloud >= 0),
            ("cloud_fraction", cloud > 0.5),
            ("snow_fraction", (cloud < 0.5) & (tile.image[BLUE] > SNOW_THRESHOLD)),
        ):
            record[name] = (pixels & tile.is_valid).sum() / max(tile.is_valid.sum(), 1)

    def compute_weights(self, recipe: ReadyRecipe) -> np.ndarray:
        """Return each tile's probability of being drawn."""
        metadata = self.metadata
        is_mixed = (metadata["cloud_fraction"] > 0.005) & (metadata["cloud_fraction"] < 0.95)
        has_snow = metadata["snow_fraction"] > 0.05
        weights = metadata["valid_fraction"].astype(np.float64) * (1 + 2 * is_mixed + has_snow)
        totals = {name: dataset.weight for name, dataset in DATASETS.items()}
        totals[PAINTED_CLOUD] = recipe.painted_cloud_weight
        totals[PAINTED_GROUND] = recipe.painted_ground_weight
        for name, total in totals.items():
            in_dataset = metadata["dataset"] == name
            is_reduced = in_dataset & metadata["is_reduced"]
            reduced_total = total * recipe.reduced_fraction * is_reduced.any()
            for group, weight in (
                (is_reduced, reduced_total),
                (in_dataset & ~is_reduced, total - reduced_total),
            ):
                weights[group] *= weight / max(weights[group].sum(), 1e-9)
        return np.asarray(weights / weights.sum())


def load_pool(directory: Path) -> TilePool:
    """Map the pool in `directory` copy-on-write."""
    return TilePool(*(np.load(directory / f"{x}.npy", "c") for x in ("images", "labels", "tiles")))


def build_pool(
    directory: Path,
    scenes: Mapping[str, Sequence[LabelledScene]],
    recipe: ReadyRecipe,
    seed: int,
    device: torch.device,
) -> None:
    """Write a pool, unless `directory` holds a complete one.

    Args:
        directory: Gets three .npy files.
        scenes: The scenes of each name in DATASETS.
        recipe: Gives the count of painted tiles.
        seed: Of the painting.
        device: Runs the synthesis of bands.
    """
    if (directory / "tiles.npy").exists():
        return
    entries = [(name, scene) for name in scenes for scene in scenes[name]]
    names = [name for name, scene in entries for _ in range(count_tiles(scene))]
    starts = [0, *accumulate(count_tiles(scene) for _, scene in entries)]
    real_count = len(names)
    mosaics = [
        (range(start, start + factor**2), factor)
        for name in scenes
        for factor in DATASETS[name].reductions
        for start in np.flatnonzero(np.array(names) == name)[: 1 - factor**2 : factor**2]
    ]
    names += [names[indices[0]] for indices, _ in mosaics]
    pool = _allocate_pool(directory, len(names) + recipe.painted_tile_count)
    metadata = pool.metadata
    for record, name in zip(metadata, names, strict=False):
        record["dataset"] = name
        record["is_surface"] = DATASETS[name].is_surface
        record["is_coarse"] = DATASETS[name].is_coarse

    def add_scene(start: int, entry: tuple[str, LabelledScene]) -> None:
        for index, tile in enumerate(read_tiles(entry[1], DATASETS[entry[0]]), start):
            pool.write_tile(index, tile)

    def add_mosaic(index: int, mosaic: tuple[Iterable[int], int]) -> None:
        pool.write_tile(index, build_mosaic([*map(pool.read_tile, mosaic[0])], mosaic[1]))
        metadata["is_reduced"][index] = True
        metadata["is_coarse"][index] = False  # at this size its outlines are exact enough

    with ThreadPoolExecutor(get_thread_count()) as executor:
        list(executor.map(add_scene, starts, entries))
        list(executor.map(add_mosaic, range(real_count, len(names)), mosaics))
        metadata["is_synthetic"] = synthesise_bands(pool.images, metadata["has_band"], device)
        metadata["has_band"] |= metadata["is_synthetic"]
        _add_painted_tiles(pool, recipe, seed, executor)
    with (
        write_atomically(directory / "tiles.npy") as temporary_path,
        temporary_path.open("wb") as file,
    ):
        np.save(file, metadata)


def _allocate_pool(directory: Path, tile_count: int) -> TilePool:
    images, labels = (
        np.lib.format.open_memmap(
            directory / f"{name}.npy", "w+", dtype, (tile_count, depth, TILE_SIZE, TILE_SIZE)
        )
        for name, dtype, depth in (("images", np.float16, len(BANDS)), ("labels", np.uint8, 4))
    )
    return TilePool(images, labels, np.zeros(tile_count, _METADATA))


def _add_painted_tiles(
    pool: TilePool, recipe: ReadyRecipe, seed: int, executor: ThreadPoolExecutor
) -> None:
    """Paint the pool's last tiles, half with cloud and half with ground, from its clear ones."""
    metadata = pool.metadata
    is_native = (metadata["dataset"] != "") & ~metadata["is_reduced"] & ~metadata["is_picture"]
    is_clear = (metadata["cloud_fraction"] < _MAX_CLEAR_COVER) & (metadata["known_fraction"] > 0.9)
    clear = np.flatnonzero(is_native & is_clear)
    if not len(clear):
        return
    grounds = WeightedChoice(clear.tolist(), pool.compute_weights(recipe)[clear].tolist())
    candidates = np.flatnonzero(is_native & ~is_clear & ~metadata["is_coarse"])
    donors = candidates[list(executor.map(lambda x: is_donor(pool.read_tile(x)), candidates))]

    def paint_chunk(start: int) -> None:
        rng = np.random.default_rng([seed, start])
        painter = TilePainter(rng)
        for index in range(start, min(start + _PAINTED_CHUNK_SIZE, len(metadata))):
            ground = grounds.draw(rng)
            donor = pool.read_tile(rng.choice(donors)) if len(donors) else None
            paint = painter.paint_cloud if index % 2 else painter.paint_ground
            metadata[index] = metadata[ground]
            metadata["dataset"][index] = PAINTED_CLOUD if index % 2 else PAINTED_GROUND
            metadata["is_coarse"][index] = False
            pool.write_tile(index, paint(pool.read_tile(ground), donor))

    first = len(metadata) - recipe.painted_tile_count
    list(executor.map(paint_chunk, range(first, len(metadata), _PAINTED_CHUNK_SIZE)))
