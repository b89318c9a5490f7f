"""Find cloud shadows by the shift that best correlates a scene's clouds with its dark areas.

Arrays are in cells of `ShadowSettings.cell` px unless a function says otherwise, with NaN for
nodata. `light` is the log infrared reflectance.
"""

import cv2
import numpy as np

from cloudtag.data.grid.cells import compute_cell_means
from cloudtag.fusion.settings import ShadowSettings
from cloudtag.spectral.filters import apply_ramp, blur, blur_with_weights

Shift = tuple[int, int]


def compute_evidence(
    cloud: np.ndarray, thickness: np.ndarray, light: np.ndarray, settings: ShadowSettings
) -> np.ndarray:
    """Return the cell means of solid cloud, `cloud` and `light`. The inputs are in pixels."""
    solid = cloud * apply_ramp(thickness, 0, settings.solid_thickness)
    return np.stack([compute_cell_means(layer, settings.cell) for layer in (solid, cloud, light)])


def compute_match_sums(
    evidence: np.ndarray, core: np.ndarray, settings: ShadowSettings
) -> np.ndarray:
    """Return each shift's correlation sums of `evidence` in `core`. They add up over windows."""
    is_visible = (evidence[1] < settings.open_ground).astype(np.float32)
    solid, light = np.nan_to_num(evidence[::2])
    darkness = blur_with_weights(light, is_visible, settings.detail_sigma, 0.0, 1e-3) - light
    is_visible *= core
    darkness *= is_visible
    caster = np.pad(solid - blur(solid, settings.detail_sigma), settings.max_shift)
    overlap, energy = (
        cv2.matchTemplate(image, template, cv2.TM_CCORR)[::-1, ::-1]
        for image, template in ((caster, darkness), (caster**2, is_visible))
    )
    totals = [np.full_like(overlap, total) for total in ((darkness**2).sum(), is_visible.sum())]
    return np.stack([overlap, energy, *totals])


def find_best_shift(
    sums: np.ndarray, per_km: tuple[float, float] | None, settings: ShadowSettings
) -> Shift | None:
    """Return the shift from clouds to their shadows, if the `sums` have a significant peak.

    `per_km` is the shift of a cloud 1 km up, if the sun's angles are known.
    """
    overlap, energy, squares, count = sums
    if not (squares.max() > 0 and energy.max() > 0):
        return None
    floored = energy.clip(0) + settings.energy_floor * energy.max()
    score = overlap / np.sqrt(floored * squares / count)
    shifts = np.indices(score.shape) - settings.max_shift
    length = np.hypot(*shifts)
    is_possible = length >= 1
    min_score = settings.peak_over_noise * score.std()
    if per_km:
        along = np.tensordot(per_km, shifts, 1) / np.hypot(*per_km)
        is_possible &= along >= np.cos(np.radians(settings.sun_cone)) * length
        is_possible &= along <= settings.max_cloud_height * np.hypot(*per_km)
        min_score *= settings.peak_with_sun
    best = np.where(is_possible, score, 0).argmax()
    if not is_possible.flat[best] or score.flat[best] < max(min_score, settings.min_peak):
        return None
    return int(shifts[0].flat[best]), int(shifts[1].flat[best])


def compute_cast_margin(shift: Shift | None, settings: ShadowSettings) -> int:
    """Return the cells of context that `cast_shadows` needs for `shift`."""
    farthest = settings.line_heights[1] * max(map(abs, shift or (0, 0)))
    return 3 * max(settings.level_sigmas) + farthest


def cast_shadows(
    cloud: np.ndarray, light: np.ndarray, shift: Shift | None, settings: ShadowSettings
) -> np.ndarray:
    """Return `cloud` moved by about `shift`, its maximum along that line, and unshaded `light`."""
    is_valid = ~np.isnan(cloud)
    fill_value = settings.open_ground
    cloud = np.nan_to_num(cloud, nan=fill_value)
    light = np.nan_to_num(light)

    def shift_cloud(height: float) -> np.ndarray:
        down, across = shift or (0, 0)
        matrix = np.array([[1, 0, across * height], [0, 1, down * height]])
        return cv2.warpAffine(cloud, matrix, cloud.shape[::-1], borderValue=(fill_value,))

    near = np.mean([shift_cloud(height) for height in settings.near_heights], axis=0)
    line = np.max([shift_cloud(height) for height in np.geomspace(*settings.line_heights)], axis=0)
    lit = is_valid * (cloud < settings.open_ground) * (1 - shift_cloud(1.0)) ** 4 * (1 - near) ** 2
    level = np.full_like(light, (light * lit).sum() / (lit.sum() + 1e-6))
    for sigma in settings.level_sigmas:
        level = blur_with_weights(light, lit, sigma, level, settings.prior_weight)
    return np.stack([near, line, level])


def compute_matched_shadow(
    cast: np.ndarray, light: np.ndarray, settings: ShadowSettings
) -> np.ndarray:
    """Return up to 1 on dark ground under shifted cloud. `cast` and `light` are in px."""
    near, _, level = cast
    return apply_ramp(level - light, *settings.darkness_ramp) * apply_ramp(
        near, *settings.cast_ramp
    )
