"""Images of scenes and their results, as (H, W, RGB) bytes. All scenes get the same stretch."""

from collections.abc import Callable, Sequence
from functools import cache

import cv2
import numpy as np

from cloudtag.data.grid.nodata import has_nodata
from cloudtag.data.labels.codings import CLEAR, NODATA, SHADOW, THICK, THIN
from cloudtag.data.scenes.values import DISPLAY_OFFSET, DISPLAY_SCALE
from cloudtag.spectral.rules import Bands, compute_haze

CLASS_COLOURS = {
    CLEAR: (32, 62, 92),
    THICK: (255, 255, 255),
    THIN: (240, 180, 70),
    SHADOW: (0, 0, 0),
    NODATA: (128, 128, 128),
}
MASK_COLOURS = {code: CLASS_COLOURS[code] for code in (CLEAR, THICK, NODATA)}
TINTS = {THICK: (235, 70, 160), THIN: (255, 200, 40), SHADOW: (60, 90, 255)}
INFRARED = ("swir1", "nir")


def render_true_colour(bands: Bands, is_rgb8: bool = False) -> np.ndarray:
    """Return red, green and blue. Green replaces a missing red. 8-bit RGB keeps its colours."""
    return _create_composite(
        [bands.get("red", bands["green"]), bands["green"], bands["blue"]], is_rgb8
    )


def render_false_colour(bands: Bands) -> np.ndarray:
    """Return the three longest wavelengths. With shortwave infrared, snow turns cyan."""
    longest = [name for name in (*INFRARED, "red", "green", "blue") if name in bands]
    return _create_composite([bands[name] for name in [*longest, "blue"][:3]])


def render_haze(bands: Bands) -> np.ndarray:
    return render_heatmap((compute_haze(bands) + 0.01) / 0.18)


VIEWS: dict[str, Callable[[Bands], np.ndarray]] = {
    "true": render_true_colour,
    "false": render_false_colour,
    "haze": render_haze,
}


def render_heatmap(values: np.ndarray) -> np.ndarray:
    """Colour values from 0 to 1, from dark to bright."""
    levels = np.nan_to_num(255 * np.clip(values, 0, 1)).astype(np.uint8)
    image = cv2.applyColorMap(levels, _get_heat_palette())
    if has_nodata(values):
        image[np.isnan(values)] = CLASS_COLOURS[NODATA]
    return image


@cache
def _get_heat_palette() -> np.ndarray:
    """Return the (256, 1, 3) RGB colours of `render_heatmap`. OpenCV would build them each time."""
    bgr = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_INFERNO)
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def apply_palette(
    codes: np.ndarray, colours: dict[int, tuple[int, int, int]], default: int = 0
) -> np.ndarray:
    """Colour (H, W) uint8 `codes`. Those that `colours` lacks get the grey level `default`."""
    palette = np.full((256, 3), default, np.uint8)
    palette[list(colours)] = list(colours.values())
    return cv2.applyColorMap(codes, palette[:, None])


def encode_image(image: np.ndarray, suffix: str, quality: int = 85) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def _create_composite(channels: Sequence[np.ndarray], is_rgb8: bool = False) -> np.ndarray:
    return cv2.merge(
        [_convert_to_grey(np.asarray(channel, np.float32), is_rgb8) for channel in channels]
    )


def _convert_to_grey(reflectance: np.ndarray, is_rgb8: bool) -> np.ndarray:
    if is_rgb8:
        grey = cv2.convertScaleAbs(
            reflectance, None, 1 / DISPLAY_SCALE, -DISPLAY_OFFSET / DISPLAY_SCALE
        )
    else:
        grey = cv2.LUT(
            cv2.convertScaleAbs(np.sqrt(reflectance.clip(0, 1)), None, 255), _get_tone_curve()
        )
    np.copyto(grey, CLASS_COLOURS[NODATA][0], where=np.isnan(reflectance))
    return grey


@cache
def _get_tone_curve() -> np.ndarray:
    """Return a curve, by the root of reflectance, that keeps detail in dark ground and in cloud."""
    reflectance = np.linspace(0, 1, 256) ** 2
    return np.asarray((1.3 * reflectance / (reflectance + 0.3)) ** 0.8 * 255, np.uint8)
