"""The pixel sizes at which a model without a resolution of its own gives a meaningful mask."""

from typing import Any, Protocol

from cloudtag.data.errors import Option, SceneError
from cloudtag.data.io.rasters import Grid

_MAX_FAMILIAR = 100  # metres
_MAX_MEANINGFUL = 2000  # metres; most clouds are smaller than such a pixel


class Gridded(Protocol):
    """A scene, or a series of scenes."""

    @property
    def path(self) -> Any: ...

    @property
    def grid(self) -> Grid: ...


def validate_pixel_size(scene: Gridded, resolution: float | None) -> tuple[str, ...]:
    """Return a note if the model was not made for the pixel size at which it will work.

    Args:
        scene: The scene to mask.
        resolution: The working pixel size in metres that the user has given, or else None or 0.

    Raises:
        SceneError: If the pixels are too coarse for a mask, and `resolution` is not given.
    """
    native_size = scene.grid.pixel_size or 0
    if native_size > _MAX_MEANINGFUL and not resolution:
        raise SceneError(
            f"{scene.path}: its pixels are {native_size:.0f} m wide, and the model's mask is "
            f"meaningless above {_MAX_MEANINGFUL} m. Check its CRS and transform, or add ",
            Option("resolution", round(native_size)),
            " to mask it anyway.",
        )
    size = native_size and max(native_size, resolution or 0)
    note = f"the model was made for pixels of 10 to 30 m, and is applied to {size:.0f} m"
    return (note,) if size > _MAX_FAMILIAR else ()
