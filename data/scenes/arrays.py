"""The `RasterSource` of NumPy arrays, and the rules that arrays and cubes share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cloudtag.data.errors import Option, OptionError, SceneError
from cloudtag.data.grid.tiling import WINDOW
from cloudtag.data.grid.windows import Box
from cloudtag.data.io.rasters import Grid
from cloudtag.data.scenes.bands import (
    REQUIRED,
    SENTINEL_2,
    SENTINEL_2_OR_LANDSAT,
    find_sensor_by_numbers,
    identify_bands,
    sort_bands,
)
from cloudtag.data.scenes.fill import UndeclaredFill
from cloudtag.data.scenes.options import Numbers, ReadOptions
from cloudtag.data.scenes.origin import Origin
from cloudtag.data.scenes.reflectance import (
    MAX_REFLECTANCE,
    MIN_REFLECTANCE,
    is_unscaled,
    warn_if_too_bright,
)
from cloudtag.data.scenes.sampling import SAMPLE_SIZE, drop_nan, mask_possible_fill
from cloudtag.data.scenes.scaling import ScalingInputs
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.sentinel2_offset import OffsetState
from cloudtag.data.scenes.source import Band, Basis, RawValues, Sampler, Scaling, create_fill
from cloudtag.data.scenes.values import DISPLAY_OFFSET, DISPLAY_SCALE, RadiometryType, Stretch

_DESCRIPTION = "The array"
_SCALED_ZEROS = (-0.1, -0.2)  # what a count of 0 becomes under Sentinel-2's and Landsat's offsets


@dataclass(frozen=True)
class SizedGrid(Grid):
    """A grid that has a pixel size, but no georeferencing."""

    metres: float | None = None

    @property
    def pixel_size(self) -> float | None:
        return self.metres


@dataclass(frozen=True, eq=False)
class ArraySource:
    """Raw values in memory: a whole array, or windows of a cube."""

    grid: Grid
    bands: Mapping[str, Band]
    windows: Sequence[tuple[Box, Mapping[str, np.ndarray]]] = ()
    sample: Mapping[str, np.ndarray] = field(default_factory=dict)  # from `clean_sample`
    fills: dict[tuple[str, ...], UndeclaredFill] = field(default_factory=dict)
    is_slow = False
    has_overviews = False

    def read_raw(self, names: Sequence[str], box: Box, bounds: Box) -> RawValues:
        assert bounds == self.grid.bounds, "an array is not decimated"
        raw = {name: self._read_band(name, box) for name in names}
        nodata = {name: _find_nodata(values, self.bands[name]) for name, values in raw.items()}
        return {name: np.ma.getdata(values) for name, values in raw.items()}, nodata

    def create_sampler(self) -> Sampler:
        return lambda names, _window_count: np.array([self.sample[name] for name in names])

    def get_fill(self, names: tuple[str, ...], bounds: Box, is_limit_data: bool) -> UndeclaredFill:
        if names not in self.fills:
            source = replace(self, fills={})  # a reference cycle would keep the array alive
            self.fills.setdefault(names, create_fill(source, names, bounds, is_limit_data))
        return self.fills[names]

    def get_block_height(self) -> int:
        return WINDOW

    def find_reduction_factors(self, names: Sequence[str], max_factor: int) -> set[int]:
        return set()

    def _read_band(self, name: str, box: Box) -> np.ndarray:
        for window, layers in self.windows:
            if name in layers and window.contains(box):
                return layers[name][box.make_relative_to(window).slices]
        raise LookupError(f"{box} of {name} is not in memory.")


def open_array(
    array: np.ndarray,
    labels: Sequence[str],
    scale: Numbers = None,
    offset: Numbers = None,
    pixel_size: float | None = None,
    expected: RadiometryType = RadiometryType.ANY,
    stretch: Stretch | None = None,
) -> Scene:
    """Return an array as a scene. The array is neither copied nor changed.

    Args:
        array: (bands, H, W) values, which may be masked.
        labels: A name or a band number for each band.
        scale: One number, or one for each band. Floats without it are reflectance.
        offset: Likewise.
        pixel_size: In metres, if it is known.
        expected: The kind of values that the model takes.
        stretch: The model's stretch of uncalibrated counts.
    """
    array = np.asanyarray(array)
    if isinstance(labels, str) or array.ndim != 3 or len(array) != len(labels) or not array.size:
        raise SceneError(
            f"The array's shape is {array.shape} and bands is {labels!r}. Give (bands, height, "
            "width), and a list with a name for each band."
        )
    names = identify_bands(labels)
    indexes = index_bands(names, labels, _DESCRIPTION)
    options = ReadOptions.parse("", scale, offset)
    values = infer_values(array.dtype, indexes, bool(options.scale), expected, _DESCRIPTION)
    scaling = Scaling()
    if values is RadiometryType.UNKNOWN and not (options.scale or options.offset):
        scaling = Scaling(basis=Basis.PRODUCT)
        values = (
            expected if expected is RadiometryType.DISPLAY else values
        )  # as `Scene.read` returns it
    bands = {
        name: Band(_DESCRIPTION, index + 1, array.dtype.name, scaling, None)
        for name, index in indexes.items()
    }
    grid = SizedGrid(array.shape[1], array.shape[2], metres=pixel_size or None)
    layers = {name: array[index] for name, index in indexes.items()}
    sample = clean_sample({name: decimate(x) for name, x in layers.items()}, bands)
    source = ArraySource(grid, bands, [(grid.bounds, layers)], sample)
    sensor = find_sensor_by_numbers(labels)
    state = OffsetState(may_hold_offset=sensor in (SENTINEL_2, SENTINEL_2_OR_LANDSAT))
    origin = Origin(_DESCRIPTION, "array", values, sensor=sensor, offset_state=state)
    scene = create_memory_scene(source, origin, ScalingInputs(bands, names, options), stretch)
    scene.validate_radiometry(expected)
    image = np.array([sample[name] * x.scale + x.offset for name, x in scene.bands.items()])
    if not is_unscaled(image > MAX_REFLECTANCE, image):  # which is an error when it is read
        warn_if_too_bright(image, "A sample of the array")
    return scene


def create_memory_scene(
    source: ArraySource, origin: Origin, inputs: ScalingInputs, stretch: Stretch | None
) -> Scene:
    """Return the scene of an array, or of one date of a cube.

    Args:
        source: The raw values.
        origin: Its `values` are those that `infer_values` returned.
        inputs: The bands to use, and the caller's scale and offset.
        stretch: The model's stretch of uncalibrated counts.
    """
    is_raw = origin.values is RadiometryType.UNCALIBRATED
    inputs = replace(inputs, options=replace(inputs.options, uncalibrated=is_raw))
    if origin.values is RadiometryType.DISPLAY and inputs.bands["blue"].is_counts:
        display = Scaling(DISPLAY_SCALE, DISPLAY_OFFSET, Basis.PRODUCT)
        bands = {name: replace(band, scaling=display) for name, band in inputs.bands.items()}
        inputs = replace(inputs, bands=bands)
    scene = Scene.create(origin.path, source, replace(origin, is_in_memory=True), inputs)
    if is_raw and not scene.is_raw:
        raise SceneError(
            f"{origin.path} holds reflectance, but the model is for uncalibrated values. Give the "
            "sensor's raw counts."
        )
    scaled = drop_nan(np.array([source.sample[name] * x.scale for name, x in scene.bands.items()]))
    if (scaled > 0).any():
        scene.validate_max_reflectance(scaled.max())
    return scene.apply_stretch(stretch or {})


def index_bands(
    names: Sequence[str | None], labels: Sequence[str], description: str
) -> dict[str, int]:
    """Return the index of each known band, in the order of `WAVELENGTHS`.

    Args:
        names: The known band of each layer, or None.
        labels: The layers' labels.
        description: Names the image in messages.
    """
    known = sort_bands([*filter(None, names), *REQUIRED])
    if invalid := [name for name in known if names.count(name) != 1]:
        raise SceneError(
            f"{description} must have exactly one {' and one '.join(invalid)} band. Found: "
            f"{', '.join(labels)}. Name each band once, and any other '_'."
        )
    return {name: names.index(name) for name in known}


def infer_values(
    dtype: np.dtype,
    bands: Collection[str],
    has_scale: bool,
    expected: RadiometryType,
    description: str,
) -> RadiometryType:
    """Return the kind of values in an array or a cube. Refuse counts without a scale.

    Args:
        dtype: Its data type.
        bands: Its known bands.
        has_scale: Whether the caller or its metadata gives a scale.
        expected: The kind of values that the model takes.
        description: Names the image in messages.
    """
    if has_scale:
        return RadiometryType.UNKNOWN
    if expected is RadiometryType.UNCALIBRATED:
        return expected
    if dtype == np.uint8 and (
        expected is RadiometryType.DISPLAY or {*bands} == {"red", "green", "blue"}
    ):
        return RadiometryType.DISPLAY
    if dtype.kind != "f":
        raise OptionError(
            f"{description} holds whole numbers ({dtype} values) and no scale. Say how they "
            "become reflectance, as in ",
            Option("scale", "0.0001"),
            Option("offset", 0),
            ". Sentinel-2 counts that hold ESA's 1000 need ",
            Option("offset", -0.1),
            ".",
        )
    return RadiometryType.UNKNOWN


def decimate(layer: np.ndarray) -> np.ndarray:
    """Return at most `SAMPLE_SIZE` rows and columns of the (H, W) `layer`."""
    return layer[tuple(slice(None, None, -(-length // SAMPLE_SIZE)) for length in layer.shape)]


def clean_sample(
    layers: Mapping[str, np.ndarray], bands: Mapping[str, Band]
) -> dict[str, np.ndarray]:
    """Return each band's sample as a row of floats, with NaN for all that may be fill.

    Args:
        layers: Each band's (H, W) raw values.
        bands: Their metadata.
    """
    raw = np.array(
        [np.where(_find_nodata(x, bands[name]), np.nan, x) for name, x in layers.items()], float
    )
    # Other negative values stay, since they show an offset that was removed twice.
    is_fill = (raw == 0) | (raw < MIN_REFLECTANCE)
    is_negative = raw < 0
    is_fill[is_negative] |= np.isclose(raw[is_negative][:, None], _SCALED_ZEROS).any(axis=1)
    is_fill |= is_negative[0] & (raw == raw[0]).all(axis=0)
    image = mask_possible_fill(raw, is_fill).reshape(len(raw), -1)
    return dict(zip(layers, image, strict=True))


def _find_nodata(values: np.ndarray, band: Band) -> np.ndarray:
    is_masked = np.ma.getmaskarray(values)
    with np.errstate(over="ignore"):
        return is_masked if band.nodata is None else is_masked | (values == band.nodata)
