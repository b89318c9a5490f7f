"""Make a batch of reflectance look as other products and sensors would give it."""

import math
from collections.abc import Mapping

import torch
from torch.nn import functional

from cloudtag.data.scenes.bands import WAVELENGTHS
from cloudtag.data.scenes.values import DISPLAY_OFFSET, DISPLAY_SCALE
from cloudtag.engine.optional_bands import ABSENT, ABSENT_IN_RGB8
from cloudtag.pixel_nets.ready.recipe import BANDS, CIRRUS, GREEN, NIR, SWIR1, SensorSettings
from cloudtag.pixel_nets.ready.tiles import SNOW_THRESHOLD

_MAX_PATH_REFLECTANCE = 0.125  # in blue
_MAX_SATURATED_SNOW = 0.02  # with more, flat cores would be learnt as ground
_FULL_SNOW_COVER = 0.8
_MIN_VEIL = 0.1
_VISIBLE_CONTRASTS = 0.08, 0.16  # cloud is invisible below the first, and may be below the second


class BatchRandom:
    """Draws (N, channels, 1, 1) random numbers on a device, for the N crops of a batch."""

    def __init__(self, seed: int, crop_count: int, device: torch.device) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)
        self._crop_count = crop_count
        self._device = device

    def draw_uniform(self, low: float, high: float, channels: int = 1) -> torch.Tensor:
        values = torch.empty(self._crop_count, channels, 1, 1, device=self._device)
        return values.uniform_(low, high, generator=self.generator)

    def draw_log_uniform(self, low: float, high: float, channels: int = 1) -> torch.Tensor:
        return self.draw_uniform(math.log(low), math.log(high), channels).exp_()

    def draw_flag(self, probability: float | torch.Tensor, channels: int = 1) -> torch.Tensor:
        return self.draw_uniform(0, 1, channels) < probability


def simulate_sensors(
    images: torch.Tensor,
    cloud: torch.Tensor,
    metadata: Mapping[str, torch.Tensor],
    settings: SensorSettings,
    random: BatchRandom,
) -> torch.Tensor:
    """Return the network's input for each crop, with fill values in the bands that are dropped.

    Args:
        images: (N, BANDS, H, W) reflectance, which is overwritten.
        cloud: (N, 1, H, W) cloud probability, which is NaN where unknown. Cloud that an 8-bit RGB
            image does not show is removed from it.
        metadata: The pool's fields for each crop, as (N, 1 or BANDS, 1, 1).
        settings: The fraction of the crops that gets each effect.
        random: The batch's random numbers.
    """
    original = images[:, :NIR].clone()
    snow_fraction = metadata["snow_fraction"]
    # Ice absorbs more shortwave infrared than droplets do.
    opacity = cloud.nan_to_num() * (3 * images[:, :1] - 0.4).clamp(0, 1)
    absorption = random.draw_flag(settings.ice_cloud) * random.draw_uniform(0.2, 0.7)
    swir1 = images[:, SWIR1 : SWIR1 + 1]
    swir1 -= absorption * opacity * (swir1 - 0.15 * images[:, :1]).relu()
    images = _change_radiometry(images, metadata, settings, random)
    sharpening = random.draw_flag(settings.refocused) * random.draw_uniform(-1, 0.8)
    images = images + sharpening * (images - _blur(images))
    colour = images[:, GREEN:NIR] - images[:, :GREEN]
    images[:, GREEN:NIR] += random.draw_flag(settings.coarse_colour) * (_blur(colour) - colour)
    is_saturated = random.draw_flag(settings.saturated) & (snow_fraction <= _MAX_SATURATED_SNOW)
    # Landsat 5 and 7 clip each band at a level of its own.
    levels = random.draw_log_uniform(0.26, 0.55) * random.draw_log_uniform(1, 1.25, len(BANDS))
    levels[:, NIR:] *= random.draw_log_uniform(1, 1.7, len(BANDS) - NIR)
    images = images.minimum(torch.where(is_saturated, levels, 2.5)).clamp_(min=-0.1)
    is_quantised = random.draw_flag(settings.quantised)
    steps = torch.where(is_quantised, random.draw_uniform(0.001, 0.005), 1e-4)
    images[:, :CIRRUS] = (images[:, :CIRRUS] / steps).round_() * steps

    # In visible light a flat white field is far more often cloud than snow.
    swir1_probability = (2 * snow_fraction).clamp(max=0.5) + (snow_fraction > _FULL_SNOW_COVER)
    has_band = metadata["has_band"]
    needs_swir1 = random.draw_flag(swir1_probability) & has_band[:, SWIR1 : SWIR1 + 1]
    keep = torch.where(metadata["is_synthetic"], settings.synthetic_band, settings.real_band)
    is_kept = random.draw_flag(keep, len(BANDS)) & has_band
    is_kept[:, SWIR1 : SWIR1 + 1] |= needs_swir1
    is_picture = metadata["is_picture"] | (random.draw_flag(settings.picture) & ~needs_swir1)
    picture, is_veiled, contrast = _render_picture(images[:, :NIR], metadata["is_coarse"], random)
    # Where a picture's black is lifted, even haze cannot be told from the lift.
    is_hazy = is_picture & is_veiled & (images[:, :1] < SNOW_THRESHOLD) & (cloud > 0.5)
    cloud.masked_fill_(is_hazy & (contrast < _VISIBLE_CONTRASTS[1]), torch.nan)
    cloud.masked_fill_(is_hazy & (contrast < _VISIBLE_CONTRASTS[0]), 0)
    visible = torch.where(is_picture, picture, images[:, :NIR])
    visible = torch.where(metadata["is_picture"], original, visible)
    fill = torch.where(is_picture, ABSENT_IN_RGB8, ABSENT)
    optional = torch.where(is_kept[:, NIR:] & ~is_picture, images[:, NIR:], fill)
    # Cutting and resampling can leave dark or white outermost lines.
    strength = random.draw_flag(settings.framed) * random.draw_uniform(0.3, 1)
    tone = random.draw_flag(0.3) * 0.55
    for line in (visible[..., :1, :], visible[..., :1]):
        line += strength * (tone - line)
    return torch.cat([visible, optional], 1)


def _change_radiometry(
    images: torch.Tensor,
    metadata: Mapping[str, torch.Tensor],
    settings: SensorSettings,
    random: BatchRandom,
) -> torch.Tensor:
    """Add or remove the atmosphere, and vary the sun's elevation and each band's calibration."""
    is_surface = metadata["is_surface"]
    darkest_blue = metadata["darkest_blue"].clamp(min=0.01)
    scattering = metadata["wavelengths"] ** random.draw_uniform(-4, -2.8)
    scattering[:, CIRRUS] = 0
    scattering *= random.draw_flag(settings.other_level)
    transmittance = 1 - random.draw_uniform(0.1, 0.25) * scattering.sqrt()
    added = random.draw_uniform(0.045, 0.08) * scattering
    removed = random.draw_uniform(0.6, 0.95) * darkest_blue.clamp(max=0.085) * scattering
    scale = torch.where(is_surface, transmittance, 1 / transmittance)
    offset = torch.where(is_surface, added, -removed / transmittance)
    # A low sun left its scene dark, and correcting for it cannot make the air look hazy.
    max_gain = torch.where(is_surface, 1.25, (_MAX_PATH_REFLECTANCE / darkest_blue).clamp(1.2, 1.8))
    gain = 0.8 * (max_gain / 0.8) ** random.draw_uniform(0, 1)
    gain = torch.where(random.draw_flag(settings.gain), gain, random.draw_log_uniform(0.92, 1.08))
    jitter = random.draw_log_uniform(0.97, 1.03, len(BANDS))
    jitter[:, NIR:] *= random.draw_log_uniform(0.9, 1.1, len(BANDS) - NIR)
    return torch.addcmul(offset * gain * jitter, images, scale * gain * jitter)


def _render_picture(
    visible: torch.Tensor, is_coarse: torch.Tensor, random: BatchRandom
) -> tuple[torch.Tensor, ...]:
    """Render `visible` reflectance as 8-bit RGB images, scaled as the reader scales them.

    Also return whether each one's black is lifted, and each pixel's blue over the darkest one's.
    """
    ranked = visible[..., ::8, ::8].flatten(2).sort().values[..., None]
    tail = ranked.shape[2] // 100
    low = ranked[:, :, tail : tail + 1]
    high = ranked[:, :, -tail - 1 :][:, :, :1]
    # A stretch by the crop's own range, in all bands or in each
    is_joint = random.draw_flag(0.6)
    own_black = torch.where(is_joint, low.amin(1, True), low) * random.draw_uniform(0.3, 1)
    own_range = torch.where(is_joint, high.amax(1, True), high) - own_black
    own_range = own_range.clamp(min=0.07) * random.draw_uniform(0.9, 1.5)
    # A fixed stretch, or a linear one between the extremes of a whole scene, which is dark
    # Coarse outlines include haze that only the linear stretch tells from a lifted black.
    style = random.draw_uniform(0, 1) * ~is_coarse
    is_fixed = style < 0.65
    is_linear = style < 0.12
    black = torch.where(is_linear, random.draw_uniform(0.6, 1), random.draw_uniform(0, 0.9))
    black = torch.where(is_fixed, black * low.clamp(0, 0.09), own_black)
    white = torch.where(
        is_linear, random.draw_log_uniform(0.3, 2), random.draw_log_uniform(0.2, 0.9)
    )
    gamma = torch.where(is_linear, random.draw_uniform(0.9, 1.1), random.draw_uniform(0.5, 1.15))
    tones = ((visible - black) / torch.where(is_fixed, white - black, own_range)).clamp_(0, 1)
    tones = tones.pow_(gamma)
    top = random.draw_uniform(0.65, 1.15) * random.draw_uniform(0.9, 1.08, 3)
    cast = torch.where(is_linear, 1, random.draw_uniform(0, 1))
    lift = (cast < 0.65) * random.draw_uniform(0, 0.2) * random.draw_uniform(0.5, 1.2, 3)
    # The blue veil of uncorrected radiance
    veil = random.draw_uniform(0.45, 0.9, 3).cumprod(1)
    lift = torch.where(cast < 0.2, veil / veil[:, :1] * random.draw_uniform(0.2, 0.65), lift)
    tones = torch.addcmul(lift, tones, (top - lift).clamp(min=0.3))
    # JPEG stores colour at half the resolution.
    chroma = tones - tones.mean(1, keepdim=True)
    tones = tones + random.draw_flag(0.4) * (_blur(chroma) - chroma)
    blue = _blur(tones[:, :1])
    contrast = blue - blue[..., ::8, ::8].flatten(1).quantile(0.02, 1)[:, None, None, None]
    picture = (255 * tones).round_().clamp_(0, 255) * DISPLAY_SCALE + DISPLAY_OFFSET
    return picture, lift[:, :1] > _MIN_VEIL, contrast


def _blur(images: torch.Tensor) -> torch.Tensor:
    """Apply the 3x3 binomial filter."""
    sums = functional.pad(images, (1, 1, 1, 1), "replicate")
    for _ in range(2):  # `avg_pool2d` takes ten times as long on a CPU
        sums = sums[..., 1:] + sums[..., :-1]
        sums = sums[..., 1:, :] + sums[..., :-1, :]
    return sums.div_(16)


def get_relative_wavelengths(device: torch.device) -> torch.Tensor:
    """Return the wavelengths of BANDS in units of blue's, as (1, BANDS, 1, 1)."""
    ratios = [WAVELENGTHS[band] / WAVELENGTHS["blue"] for band in BANDS]
    return torch.tensor(ratios, device=device)[None, :, None, None]
