"""The names of the files under `--out`."""

from typing import NamedTuple

from cloudtag.data.errors import SceneError

FORMAT_VERSION = 1
"""Of `run.json`, `manifest.json` and a segmenter's record."""

SCENE_NET = "models/scene-net.safetensors"
REFINER = "models/refiner.safetensors"
REJECTED_REFINER = "models/rejected-refiner.safetensors"
AUTO_TAGS = "auto-tags.csv"
CONTRADICTED = "contradicted-tags.csv"
ACCURACY = "accuracy.json"
AREA_TABLE = "aoi.csv"
CATALOGUE = "stac/catalog.json"
OUTLINES = "clouds.gpkg"
RUN_RECORD = "run.json"
MANIFEST = "manifest.json"
METRICS = "metrics.json"
METRICS_TABLE = "metrics.csv"
EVALUATION = "evaluation.html"
ERROR_MAPS = "evaluation"
RECORDS = ("summary.csv", "report.html", CONTRADICTED, ACCURACY, RUN_RECORD)
LAYERS = ("masks", "classes", "probability")
REPORT_IMAGES = "report"
DEMO_SCENES = tuple(f"demo-{number}" for number in range(1, 7))

SIDECAR_SUFFIX = ".aux.xml"

_MAX_NAME_LENGTH = 255 - len(f".tif{SIDECAR_SUFFIX}")  # bytes


class SegmenterFiles(NamedTuple):
    model: str
    record: str
    loss_table: str
    loss_plot: str


def get_segmenter_files(net: str) -> SegmenterFiles:
    """Return the files that TrainSegmenter publishes for the network `net`."""
    suffixes = "safetensors", "json", "loss.csv", "loss.png"
    return SegmenterFiles(*(f"models/{net}.{suffix}" for suffix in suffixes))


def get_layer_names(scene: str) -> list[str]:
    """Return the paths of the three layers of `scene`."""
    return [f"{layer}/{scene}.tif" for layer in LAYERS]


def get_image_name(scene: str) -> str:
    """Return the path of the report's image of `scene`."""
    return f"{REPORT_IMAGES}/{scene}.jpg"


def get_item_name(scene: str) -> str:
    """Return the path of the STAC item of `scene`."""
    return f"stac/items/{scene}.json"


def get_result_names(scene: str) -> list[str]:
    """Return the paths of the layers and the image of `scene`."""
    return [*get_layer_names(scene), get_image_name(scene)]


def require_short_name(name: str, file: object, suffix: str = "") -> None:
    """Raise for the scene in `file` if `name` and `suffix` are too long for a file name."""
    if len(name.encode()) > (limit := _MAX_NAME_LENGTH - len(suffix)):
        raise SceneError(f"{file}: its name is past the limit of {limit} bytes. Shorten it.")
