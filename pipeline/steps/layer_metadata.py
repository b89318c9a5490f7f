"""What the three layers say of themselves: titles, colours, class names and GeoTIFF tags."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from cloudtag.data.io.geotiff import Palette
from cloudtag.data.labels.codings import CLASS_NAMES, MASK_NAMES
from cloudtag.data.scenes.dates import get_date
from cloudtag.pipeline.state.hashes import RELEASE
from cloudtag.pipeline.state.plan import Run
from cloudtag.pipeline.state.records import MaskMetadata
from cloudtag.review import pictures


@dataclass(frozen=True)
class LayerStyle:
    """A layer's band description and, if it holds classes, their colours and names by value."""

    title: str
    palette: Palette | None = None
    class_names: tuple[str, ...] = ()

    @property
    def tags(self) -> dict[str, str]:
        """The class names as the CF conventions' flag attributes."""
        if not self.class_names:
            return {}
        return {
            "flag_values": " ".join(map(str, range(len(self.class_names)))),
            "flag_meanings": " ".join(self.class_names),
        }

    @property
    def sidecar(self) -> str:
        """The text of the `.aux.xml` file, the only source of GDAL's category names for a TIFF."""
        categories = "".join(f"<Category>{name}</Category>" for name in self.class_names)
        band = (
            f'<PAMRasterBand band="1"><CategoryNames>{categories}</CategoryNames></PAMRasterBand>'
        )
        return f"<PAMDataset>{band}</PAMDataset>\n" if categories else ""


LAYER_STYLES = (
    LayerStyle("cloud mask", pictures.MASK_COLOURS, MASK_NAMES),
    LayerStyle("cloud classes", pictures.CLASS_COLOURS, CLASS_NAMES),
    LayerStyle("cloud probability in percent"),
)


def create_scene_tags(run: Run, scene: str, metadata: MaskMetadata) -> Mapping[str, str]:
    """Return the GeoTIFF tags that the layers of a scene share. An unknown value has no tag.

    Args:
        run: The run that makes the layers.
        scene: The scene's name.
        metadata: The statistics of its mask.
    """
    values = {
        "date": get_date(run.plan.scenes[scene].acquired) or None,
        "cloud_cover": metadata.cloud_cover,
        "shadow_cover": metadata.shadow_cover,
        **asdict(run.plan.mask),
        "model_sha256": run.refiner.digest if run.refiner else run.model_digest,
        "cloudtag_version": RELEASE,
    }
    return {
        name: f"{value:g}" if isinstance(value, float) else str(value)
        for name, value in values.items()
        if value is not None
    }
