from .data.errors import (
    CloudtagError,
    CodingError,
    MaskError,
    ModelError,
    OptionError,
    SceneError,
    TagError,
)
from .data.scenes.options import ReadOptions
from .data.scenes.readers import open_scene
from .data.scenes.scene import Scene
from .pixel_nets.model import Model, Prediction, load_model
from .tasks import Results, label, mask, train
from .version import __version__

__all__ = [
    "CloudtagError",
    "CodingError",
    "MaskError",
    "Model",
    "ModelError",
    "OptionError",
    "Prediction",
    "ReadOptions",
    "Results",
    "Scene",
    "SceneError",
    "TagError",
    "__version__",
    "label",
    "load_model",
    "mask",
    "open_scene",
    "train",
]
