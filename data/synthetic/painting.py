"""Paint clouds, their shadows and cloud-like ground on clear imagery.

A painted cloud has an exact outline, so it gives labels at every scale from a `clear` tag alone.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import cv2
import numpy as np
from scipy import fft

from cloudtag.data.scenes.bands import WAVELENGTHS
from cloudtag.data.synthetic.settings import PaintSettings

_FIELD_SIZE = 512
_SHADOW_REACH = 48  # px; the span of a shadow's random offset

_LazyField = Callable[[], np.ndarray]


def generate_fractal_field(
    rng: np.random.Generator,
    field_size: int,
    feature_size: float,
    slope: float,
    stretch: float = 1.0,
) -> np.ndarray:
    """Return square, periodic noise of unit variance, with features of up to `feature_size` px.

    A steeper `slope` is smoother; a `stretch` above 1 draws streaks in a random direction.
    """
    return _draw_fractal_field(rng, field_size, feature_size, slope, stretch)()


def _draw_fractal_field(
    rng: np.random.Generator, size: int, feature_size: float, slope: float, stretch: float = 1.0
) -> _LazyField:
    """Draw a field's random numbers now, and filter them on first use, which takes far longer."""
    angle = rng.uniform(0, np.pi)
    white_noise = [rng.standard_normal((size, size))]

    @cache
    def filter_noise() -> np.ndarray:
        down, across = fft.fftfreq(size)[:, None], fft.rfftfreq(size)[None, :]
        along = (across * np.cos(angle) + down * np.sin(angle)) * stretch
        squared = along**2 + (down * np.cos(angle) - across * np.sin(angle)) ** 2
        blur = np.exp(-8 * (down**2 + across**2))  # no sensor resolves single pixels
        amplitude = (squared + feature_size**-2) ** (-slope / 2) * blur
        field = fft.irfft2(fft.rfft2(white_noise.pop()) * amplitude, (size, size))
        return np.asarray((field - field.mean()) / field.std(), np.float32)

    return filter_noise


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


class Painter:
    """Paints on (bands, H, W) reflectance in place. Noise is made once and cropped at random."""

    def __init__(
        self,
        bands: Sequence[str],
        rng: np.random.Generator,
        settings: PaintSettings = PaintSettings(),
        field_count: int = 24,
    ) -> None:
        self._rng = rng
        self._settings = settings
        microns = np.array([WAVELENGTHS[band] for band in bands], np.float32)[:, None, None]
        self._microns = microns
        self._blue = np.argmin(abs(microns - WAVELENGTHS["blue"]))
        self._is_swir = microns > 1.5
        # Water vapour hides the ground, and low cloud, from the cirrus band.
        self._sees_ground = np.array([band != "cirrus" for band in bands])[:, None, None]
        noise = partial(_draw_fractal_field, rng, _FIELD_SIZE)
        spread = partial(draw_log_uniform, rng)
        sizes = settings.cumulus_sizes
        self._lumps = [noise(spread(*sizes), rng.uniform(1.6, 2.4)) for _ in range(field_count)]
        self._streaks = [
            noise(spread(150, 900), rng.uniform(1.6, 2.6), spread(1, 5)) for _ in range(field_count)
        ]
        grain = rng.standard_normal((_FIELD_SIZE, _FIELD_SIZE), np.float32)
        self._grain: list[_LazyField] = [lambda: grain]

    def paint_clouds(self, image: np.ndarray) -> np.ndarray:
        """Paint cumulus, cirrus, both or stratus, and return where there is cloud: (H, W)."""
        settings = self._settings
        if self._rng.random() < settings.stratus_fraction:
            return self.paint_stratus(image)
        draw = self._rng.random()
        cloud = np.zeros(image.shape[1:], bool)
        if draw < settings.cumulus_fraction:
            cloud |= self.paint_cumulus(image)
        if draw > 1 - settings.cirrus_fraction:
            cloud |= self.paint_cirrus(image)
        return cloud

    def paint_cumulus(self, image: np.ndarray) -> np.ndarray:
        """Paint clouds with distinct edges, and their shadows."""
        rng = self._rng
        (height, width) = image.shape[1:]
        reach = _SHADOW_REACH
        field = self._crop_noise(self._lumps, (height + reach, width + reach))
        depth = np.maximum(field - rng.uniform(-0.8, 2.0), 0) * draw_log_uniform(rng, 0.15, 2.5)
        depth *= np.minimum(depth * 8 + 0.4, 1)
        amount = depth / (1 + depth)
        down, across = rng.integers(0, reach, 2)
        self._apply_shadow(image, np.minimum(amount[down:, across:][:height, :width] * 5, 1))
        amount = amount[reach // 2 :, reach // 2 :][:height, :width]
        relief = 1 + rng.uniform(0, 0.15) * self._crop_noise(self._lumps, (height, width))
        edge = self._get_edge_threshold(image, self._settings.cumulus_edge)
        self._apply_cloud(
            image, amount, relief * rng.uniform(0.7, 1.2), is_high=rng.random() < 0.15
        )
        return amount > edge

    def paint_cirrus(self, image: np.ndarray) -> np.ndarray:
        """Paint smooth, streaked, thin cloud."""
        rng = self._rng
        settings = self._settings
        field = self._crop_noise(self._streaks, image.shape[1:])
        level = float(field[::4, ::4].mean()) + rng.uniform(-1.2, 0.8)
        depth = np.maximum(field - level, 0)
        depth *= draw_log_uniform(rng, *settings.cirrus_depths)
        depth *= np.exp(
            rng.uniform(0, 0.35) * self._crop_noise(self._lumps + self._streaks, field.shape)
        )
        amount = depth / (1 + depth)
        if rng.random() < 0.5:
            # High cloud casts its shadow far away, so this shadow is another cloud's.
            shadow = np.clip(self._crop_noise(self._streaks, field.shape), 0, 2)
            self._apply_shadow(image, shadow * rng.uniform(0, 0.25))
        edge = self._get_edge_threshold(image, settings.cirrus_edge)
        self._apply_cloud(image, amount, rng.uniform(0.8, 1.1), is_high=rng.random() < 0.6)
        return amount > edge

    def paint_stratus(self, image: np.ndarray) -> np.ndarray:
        """Cover everything with cloud that has no edge and hardly any texture."""
        rng = self._rng
        relief = rng.uniform(0, 0.2) * self._crop_noise(self._streaks, image.shape[1:])
        depth = draw_log_uniform(rng, 0.3, 10) * np.exp(relief)
        self._apply_cloud(
            image, depth / (1 + depth), rng.uniform(0.5, 1.2), is_high=rng.random() < 0.3
        )
        return np.ones(depth.shape, bool)

    def paint_overcast(self, image: np.ndarray) -> None:
        """Cover everything with deep cloud: flat or billowing, water or ice, lit or shaded."""
        rng = self._rng
        shape = image.shape[1:]
        noise = self._crop_noise(self._lumps + self._streaks, shape)
        depth = draw_log_uniform(rng, 0.4, 15) * np.exp(draw_log_uniform(rng, 0.01, 0.6) * noise)
        light = np.exp(draw_log_uniform(rng, 0.003, 0.15) * self._crop_noise(self._lumps, shape))
        self._apply_cloud(image, depth / (1 + depth), light * rng.uniform(0.45, 0.9), is_high=False)
        if rng.random() < 0.45:
            image[self._is_swir[:, 0, 0]] *= draw_log_uniform(rng, *self._settings.ice_cloud_swir)
        if rng.random() < 0.2:
            shadow = np.clip(self._crop_noise(self._lumps, shape) + rng.uniform(-0.5, 1), 0, 1)
            image *= 1 - rng.uniform(0.3, 0.8) * shadow

    def paint_anvil(self, image: np.ndarray) -> None:
        """Cover everything with opaque ice cloud, as flat and nearly as dark in swir1 as snow."""
        rng = self._rng
        shape = image.shape[1:]
        colour = self._draw_spectrum(-0.25, 0.1) * rng.uniform(0.35, 0.8)
        colour[self._is_swir] = colour.max() * draw_log_uniform(rng, *self._settings.anvil_swir)
        light = draw_log_uniform(rng, 0.002, 0.05) * self._crop_noise(
            self._lumps + self._streaks, shape
        )
        image[:] = colour * (1 + light)
        for band in image:
            band += self._crop_noise(self._grain, shape) * draw_log_uniform(rng, 5e-5, 0.0015)

    def transplant_cloud(self, image: np.ndarray, amount: np.ndarray, shadow: np.ndarray) -> None:
        """Paint a cloud from another scene: the blue light that it adds, and its shadow's cover."""
        self._apply_shadow(image, shadow)
        opacity = np.minimum(amount, 0.9)
        self._apply_cloud(image, opacity, np.maximum(amount / 0.9, 1), self._rng.random() < 0.25)

    def paint_wide_shadow(self, image: np.ndarray) -> np.ndarray:
        """Paint the shadow of a large cloud outside the image, and return its (H, W) cover."""
        rng = self._rng
        field = self._crop_noise(self._streaks, image.shape[1:])
        field = field + 0.15 * self._crop_noise(self._lumps, field.shape) - field.mean()
        cover = np.clip((field + rng.uniform(-0.3, 0.8)) * draw_log_uniform(rng, 3, 15), 0, 1)
        skylight = rng.uniform(0.3, 0.55) * (self._microns / 0.48) ** rng.uniform(-1, -0.4)
        image -= (
            (image - self._estimate_path_reflectance(image))
            * (1 - skylight)
            * self._sees_ground
            * cover
        )
        return np.asarray(cover)

    def vary_ground(self, image: np.ndarray) -> None:
        """Paint kinds of ground that the user's clear imagery may lack."""
        for probability, paint in (
            (self._settings.other_ground_fraction, self.recolour_ground),
            (self._settings.water_fraction, self.paint_water),
            (self._settings.bright_ground_fraction, self.paint_bright_ground),
        ):
            if self._rng.random() < probability:
                paint(image)

    def paint_bright_ground(self, image: np.ndarray) -> None:
        """Paint snow, sand or salt: as bright as cloud, but with the ground's own outlines."""
        rng = self._rng
        (texture, cover) = self._draw_outlines(image, (-0.5, 1.5), (1, 8))
        if rng.random() < 0.5:
            colour = np.where(self._is_swir, rng.uniform(0.03, 0.18), 1) * rng.uniform(0.25, 0.9)
        else:
            colour = self._draw_spectrum(0.4, 1.4) * rng.uniform(0.15, 0.35)
        lit = 1 + rng.uniform(0.04, 0.2) * texture
        image += (colour.astype(np.float32) * lit - image) * cover

    def paint_salt_pan(self, image: np.ndarray) -> None:
        """Paint ground that is nearly as white as cloud, and wide and smooth."""
        rng = self._rng
        (texture, cover) = self._draw_outlines(image, (-1.5, 1), (0.5, 6))
        colour = self._draw_spectrum(0.3, 1, flat_from=0.8) * rng.uniform(0.2, 0.55)
        colour[self._is_swir] *= rng.uniform(0.4, 1.1)
        image += (colour * (1 + rng.uniform(0.03, 0.12) * texture) - image) * cover

    def paint_playa(self, image: np.ndarray) -> None:
        """Paint silt flats and fans: as smooth and soft-edged as haze, but soil-coloured."""
        rng = self._rng
        (texture, cover) = self._draw_outlines(image, (-0.8, 1.2), (0.5, 5))
        colour = self._draw_spectrum(0.3, 1.1, flat_from=0.75) * rng.uniform(0.11, 0.3)
        colour[self._is_swir] *= rng.uniform(0.6, 1.3)
        tone = draw_log_uniform(rng, 0.008, 0.06) * texture
        tone += rng.uniform(0, 0.15) * self._crop_noise(self._lumps, cover.shape[1:])
        image += (colour * np.exp(tone) - image) * cover

    def paint_patchy_ground(self, image: np.ndarray) -> None:
        """Paint paler and darker soil. Unlike haze, paleness strengthens the ground's texture."""
        rng = self._rng
        (_, cover) = self._draw_outlines(image, (-1, 1.2), (0.3, 3))
        air = self._estimate_path_reflectance(image)
        blue = max(float(image[self._blue, ::4, ::4].mean() - air[self._blue].item()), 0.01)
        gain = min(draw_log_uniform(rng, 0.4, 4), 0.4 / blue) ** self._draw_spectrum(
            -0.8, 0.1, flat_from=1.7
        )
        image += (image - air) * (gain - 1) * cover
        np.minimum(image, 1, out=image)

    def paint_dark_ground(self, image: np.ndarray) -> None:
        """Paint lava, burns or wet soil: as dark as shadow, but with the ground's outlines."""
        rng = self._rng
        (texture, cover) = self._draw_outlines(image, (-0.5, 1.5), (0.7, 6))
        gain = rng.uniform(0.25, 0.7) ** self._draw_spectrum(-0.3, 0.6) * (
            1 + rng.uniform(0, 0.15) * texture
        )
        image += (image - self._estimate_path_reflectance(image)) * (gain - 1) * cover

    def paint_relief(self, image: np.ndarray) -> None:
        """Light the ground as ridges and valleys, whose shaded slopes lie beside sunlit ones."""
        rng = self._rng
        shape = image.shape[1:]
        ridges = cv2.GaussianBlur(
            abs(self._crop_noise(self._lumps, shape)), (0, 0), rng.uniform(0.7, 2)
        )
        slope = cv2.Sobel(ridges, cv2.CV_32F, 1, 0) + cv2.Sobel(ridges, cv2.CV_32F, 0, 1)
        is_hilly = np.clip(self._crop_noise(self._streaks, shape) + rng.uniform(0, 2), 0, 1)
        sun = 1 + slope * is_hilly * (draw_log_uniform(rng, 0.12, 0.7) / (slope.std() + 1e-6))
        skylight = 0.25 * (self._microns / 0.48) ** -1.5
        change = (np.clip(sun, 0, 1.6) - 1) * (1 - skylight)
        image += (image - self._estimate_path_reflectance(image)) * change

    def paint_ice_sheet(self, image: np.ndarray) -> None:
        """Cover everything with snow or ice, which only shortwave infrared tells from cloud."""
        rng = self._rng
        (texture, _) = self._draw_outlines(image, (0, 1), (1, 2))
        colour = self._draw_spectrum(-0.3, 0.05) * rng.uniform(0.3, 0.75)
        colour[self._is_swir] = colour.max() * rng.uniform(*self._settings.snow_swir)
        image[:] = colour * (1 + draw_log_uniform(rng, 0.003, 0.12) * texture)

    def paint_shoals(self, image: np.ndarray) -> None:
        """Paint shallow or turbid water, which is bright in green and black in the infrared."""
        rng = self._rng
        (texture, cover) = self._draw_outlines(image, (-1.5, 0.8), (0.3, 4))
        blue = rng.uniform(0.7, 1.1)
        green = 1
        red = rng.uniform(0.25, 1.1)
        colour = np.interp(self._microns, (0.48, 0.56, 0.66, 1), (blue, green, red, 0.02))
        bright = colour.astype(np.float32) * rng.uniform(0.1, 0.25)
        image += (bright * (1 + rng.uniform(0, 0.1) * texture) - image) * cover

    def paint_roofs(self, image: np.ndarray) -> None:
        """Paint bright rectangles, such as roofs, greenhouses and yards."""
        rng = self._rng
        (height, width) = image.shape[1:]
        cover = np.zeros((height, width), np.uint8)
        angle = rng.uniform(0, 90)
        size = draw_log_uniform(rng, 2, 14)
        for _ in range(round(draw_log_uniform(rng, 2, 200 / size))):
            dimensions = size * np.exp(rng.uniform(-0.7, 0.9, 2))
            box = (rng.uniform(0, width), rng.uniform(0, height)), tuple(dimensions), angle
            corners = (cv2.boxPoints(box) * 16).astype(np.int32)
            cv2.fillConvexPoly(cover, corners, int(rng.integers(100, 256)), cv2.LINE_AA, 4)
        colour = self._draw_spectrum(-0.5, 0.6) * rng.uniform(0.2, 0.7)
        image += (colour - image) * (cover / np.float32(255)) * self._sees_ground

    def paint_water(self, image: np.ndarray) -> None:
        """Paint water: as smooth and as blue as haze, but no brighter than the darkest ground."""
        rng = self._rng
        is_wet = self._crop_noise(self._lumps + self._streaks, image.shape[1:]) > rng.uniform(
            -1.5, 0.8
        )
        darkest = np.percentile(image[:, ::4, ::4], 2, axis=(1, 2), keepdims=True)
        blue = min(float(darkest[self._blue].item()), 0.1)
        colour = blue * rng.uniform(0.8, 1.1) * (self._microns / 0.48) ** rng.uniform(-3, -1.8)
        ripple = self._crop_noise(self._grain, is_wet.shape) * rng.uniform(0, 0.002)
        np.copyto(image, colour + ripple, where=is_wet & self._sees_ground)

    def recolour_ground(self, image: np.ndarray) -> None:
        """Recolour the ground, mostly towards bright soil, which haze never imitates."""
        rng = self._rng
        # 0.35 for blue, rising to 1 in the infrared: the air evens out the ground in blue light.
        weight = 0.35 + 0.65 * np.clip((self._microns - 0.48) / 0.3, 0, 1)
        contrast = 1 + weight * rng.uniform(-0.4, 0.8)
        mean = image.mean(axis=(1, 2), keepdims=True)
        soil = weight * np.exp(rng.uniform(-0.15, 0.15, weight.shape)) * self._sees_ground
        lift = soil * (rng.uniform(0.02, 0.45) - mean[-1]).clip(0)
        image *= contrast
        image += (mean * (1 - contrast) + lift).astype(np.float32)
        np.maximum(image, 0, out=image)

    def _get_edge_threshold(self, ground: np.ndarray, edge: float) -> np.ndarray | float:
        """Return the least amount that counts as cloud.

        Only shortwave infrared shows thin cloud on snow. Without it, snow would be learnt as cloud.
        """
        if self._is_swir.any():
            return edge
        is_snow = ground[self._blue] > self._settings.snow_threshold
        return np.where(is_snow, self._settings.edge_on_snow, edge)

    def _estimate_path_reflectance(self, image: np.ndarray) -> np.ndarray:
        """Return each band's path reflectance, which no change of the ground alters."""
        darkest = np.percentile(image[:, ::4, ::4], 2, axis=(1, 2), keepdims=True)
        return np.minimum(0.8 * darkest, 0.07 * (self._microns / 0.48) ** -3.5).astype(np.float32)

    def _draw_outlines(
        self, image: np.ndarray, levels: tuple[float, float], sharpness: tuple[float, float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ground's texture, and a cover from 0 to 1 whose outlines follow it."""
        rng = self._rng
        texture = np.log(np.maximum(image[rng.integers(len(image))], 0.01))
        texture = (texture - texture.mean()) / (texture.std() + 0.02)
        field = self._crop_noise(self._lumps, texture.shape) + texture * rng.uniform(0.3, 1.2)
        cover = np.clip((field - rng.uniform(*levels)) * draw_log_uniform(rng, *sharpness), 0, 1)
        texture += 0.3 * self._crop_noise(
            self._grain, texture.shape
        )  # only saturated cloud is flat
        return np.clip(texture, -3, 3), cover * self._sees_ground

    def _draw_spectrum(self, low: float, high: float, flat_from: float = 0.9) -> np.ndarray:
        """Return a spectrum, 1 in blue, that is a random power of the wavelength."""
        return (np.minimum(self._microns, flat_from) / 0.48) ** self._rng.uniform(low, high)

    def _crop_noise(self, noise_fields: list[_LazyField], shape: tuple[int, ...]) -> np.ndarray:
        field = noise_fields[self._rng.integers(len(noise_fields))]()
        if max(shape) > _FIELD_SIZE:
            field = cv2.resize(field, (max(shape), max(shape)), interpolation=cv2.INTER_CUBIC)
        top, left = (self._rng.integers(len(field) - length + 1) for length in shape)
        return field[top : top + shape[0], left : left + shape[1]] * int(self._rng.choice((-1, 1)))

    def _apply_shadow(self, image: np.ndarray, shadow: np.ndarray) -> None:
        # Skylight and haze fill a shadow at short wavelengths.
        loss = np.minimum(0.85, 0.3 * (self._microns / 0.48) ** 1.6) * self._rng.uniform(0.5, 1.1)
        image *= 1 - loss * self._sees_ground * shadow

    def _apply_cloud(
        self, image: np.ndarray, amount: np.ndarray, light: np.ndarray | float, is_high: bool
    ) -> None:
        rng = self._rng
        colour = self._draw_spectrum(-0.25, 0.25)
        # Ice absorbs more shortwave infrared than droplets do.
        colour[self._is_swir] *= rng.uniform(0.35, 0.8) if is_high else rng.uniform(0.65, 1.05)
        colour[~self._sees_ground] = rng.uniform(0.2, 0.8) if is_high else rng.uniform(0, 0.05)
        # Light crosses the cloud twice, and some of it bounces between cloud and ground.
        image *= (1 - amount) ** 2 / (1 - amount * np.clip(image, 0, 0.9))
        image += colour * (amount * light)
        # Without this, cloud would be told by how it damps the sensor's noise.
        for band in image:
            band += self._crop_noise(self._grain, amount.shape) * np.minimum(amount * 0.005, 0.0015)
