"""Paint the clouds and the ground that the real scenes have too little of."""

from dataclasses import replace

import cv2
import numpy as np

from cloudtag.data.synthetic.painting import Painter, draw_log_uniform
from cloudtag.data.synthetic.settings import PaintSettings
from cloudtag.data.synthetic.targets import paint_target
from cloudtag.engine.sampling import apply_random_symmetry
from cloudtag.pixel_nets.ready.recipe import BANDS, BLUE, RED, SWIR1, TILE_SIZE
from cloudtag.pixel_nets.ready.tiles import SNOW_THRESHOLD, TrainingTile

_SETTINGS = PaintSettings(cumulus_edge=0.025, cumulus_sizes=(5, 400))
_MIN_CONTRAST = 0.15  # of the ground's blue; painted cloud that adds less is not visible
_THIN_AMOUNTS = 0.06, 0.25  # of added blue; between them, the teacher decides if cloud is thin
_MAX_GROUND_DEVIATION = 0.011
_MAX_DONOR_ZOOM = 8
_MIN_LAND_REFLECTANCE = 0.1  # in the brightest band; a shadow on water is hardly visible


class TilePainter:
    """Paints on copies of clear tiles."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._painter = Painter(BANDS, rng, _SETTINGS, field_count=8)

    def paint_ground(self, tile: TrainingTile, donor: TrainingTile | None) -> TrainingTile:
        """Return `tile` with ground that looks like cloud or shadow, and sometimes cloud above."""
        painter = self._painter
        tile = self._copy(tile)
        if self._rng.random() < 0.12 and tile.has_band[SWIR1]:
            painter.paint_ice_sheet(tile.image)
            tile.target[::2] = 0
            if self._rng.random() < 0.5:
                painter.paint_relief(tile.image)
            return tile
        kinds = (
            (painter.paint_patchy_ground, 0.4),
            (painter.recolour_ground, 0.15),
            (painter.paint_bright_ground, 0.2),
            (painter.paint_salt_pan, 0.15),
            (painter.paint_playa, 0.15),
            (painter.paint_dark_ground, 0.08),
            (painter.paint_relief, 0.3),
            (painter.paint_shoals, 0.1),
            (painter.paint_roofs, 0.15),
        )
        for paint, probability in kinds:
            if self._rng.random() < probability:
                paint(tile.image)
        # The paint may hide a speck of real cloud, or a shadow.
        specks = cv2.dilate((tile.target[0] > 0.2).view(np.uint8), np.ones((5, 5)))
        tile.target[:, (specks > 0) | (tile.target[2] > 0)] = np.nan
        return self._add_cloud(tile, donor) if self._rng.random() < 0.3 else tile

    def paint_cloud(self, tile: TrainingTile, donor: TrainingTile | None) -> TrainingTile:
        """Return `tile` under painted cloud or a wide shadow, or the real cloud of `donor`."""
        tile = self._copy(tile)
        kind = self._rng.random()
        if kind > 0.7:
            self._add_wide_shadow(tile)
        if kind > 0.85:
            return tile
        if kind > 0.17:
            return self._add_cloud(tile, donor)
        (self._painter.paint_anvil if self._rng.random() < 0.5 else self._painter.paint_overcast)(
            tile.image
        )
        tile.target[0] = 1
        tile.target[1:] = np.nan
        tile.target[1, tile.image[BLUE] > SNOW_THRESHOLD] = 0
        return tile

    def _copy(self, tile: TrainingTile) -> TrainingTile:
        arrays = apply_random_symmetry(self._rng, tile.image, tile.target, tile.is_valid)
        image, target, is_valid = (array.copy() for array in arrays)
        return replace(tile, image=image, target=target, is_valid=is_valid)

    def _add_wide_shadow(self, tile: TrainingTile) -> None:
        is_land = tile.image[RED : SWIR1 + 1].max(0) > _MIN_LAND_REFLECTANCE
        cover = self._painter.paint_wide_shadow(tile.image)
        tile.target[2, cover > 0.15] = np.nan
        tile.target[2, (cover > 0.6) & is_land] = 1

    def _add_cloud(self, tile: TrainingTile, donor: TrainingTile | None) -> TrainingTile:
        cloud, thin, shadow = tile.target
        ground = tile.image[BLUE].copy()
        was_cloud = cloud > 0.5
        if donor and self._rng.random() < 0.6:
            self._transplant(tile, donor)
        else:
            paint_target(
                tile.image, tile.target, BANDS, self._painter.paint_clouds, _THIN_AMOUNTS[0]
            )
            shadow[shadow > 0] = np.nan  # painted shadows often have no cloud to cast them
        amount = tile.image[BLUE] - ground
        is_new = (cloud > 0.5) & ~was_cloud
        is_thin = np.select([amount < _THIN_AMOUNTS[0], amount > _THIN_AMOUNTS[1]], [1, 0], np.nan)
        # The rim of a thick cloud is drawn as thick.
        is_rim = cv2.dilate(amount, np.ones((25, 25))) > _THIN_AMOUNTS[1]
        np.copyto(thin, np.where(is_rim & (is_thin == 1), np.nan, is_thin), where=is_new)
        is_invisible = (amount < _MIN_CONTRAST * ground) & (tile.image[BLUE] < 2 * SNOW_THRESHOLD)
        cloud[is_new & is_invisible] = np.nan
        return tile

    def _transplant(self, tile: TrainingTile, donor: TrainingTile) -> None:
        """Lay the cloud of `donor`, enlarged as finer pixels would show it, over `tile`."""
        rng = self._rng
        size = round(TILE_SIZE / max(draw_log_uniform(rng, 0.4, _MAX_DONOR_ZOOM), 1))
        is_cloud = donor.target[0] > 0.5
        centres = np.argwhere(is_cloud)
        top, left = np.clip(centres[rng.integers(len(centres))] - size // 2, 0, TILE_SIZE - size)
        added = np.maximum(donor.image[BLUE] - _estimate_ground(donor), 0)
        added *= cv2.dilate(is_cloud.view(np.uint8), np.ones((3, 3)))
        cloud, shadow, amount = (
            cv2.resize(layer[top : top + size, left : left + size], (TILE_SIZE, TILE_SIZE))
            for layer in (is_cloud.astype(np.float32), np.nan_to_num(donor.target[2]), added)
        )
        amount *= draw_log_uniform(rng, 0.7, 1.8)
        is_hidden = (tile.image[BLUE] > SNOW_THRESHOLD) & (amount < 0.15) & (cloud > 0)
        blurred = cv2.GaussianBlur(shadow, (0, 0), rng.uniform(0.7, 2) * TILE_SIZE / size)
        self._painter.transplant_cloud(tile.image, amount, blurred)
        for layer, cover in ((tile.target[0], cloud), (tile.target[2], shadow)):
            np.copyto(layer, np.fmax(layer, cover), where=cover > 0)
        tile.target[0, is_hidden] = np.nan


def is_donor(tile: TrainingTile) -> bool:
    """Whether `tile` has cloud over ground so even that the cloud's own light can be isolated."""
    if np.isnan(tile.target[0]).any() or not 0.02 < tile.target[0].mean() < 0.7:
        return False
    is_clear = tile.target[2] == 0
    deviation = (tile.image[BLUE] - _estimate_ground(tile))[is_clear]
    return bool(is_clear.any() and deviation.std() < _MAX_GROUND_DEVIATION)


def _estimate_ground(tile: TrainingTile) -> np.ndarray:
    """Return the mean blue of lit ground near each pixel, or in the tile where cloud hides it."""
    blue = tile.image[BLUE]
    weight = (tile.target[2] == 0).astype(np.float32)
    sums, weights = (cv2.blur(cv2.blur(x, (31, 31)), (31, 31)) for x in (blue * weight, weight))
    mean = (blue * weight).sum() / max(weight.sum(), 1)
    return np.asarray((sums + 0.01 * mean) / (weights + 0.01), np.float32)
