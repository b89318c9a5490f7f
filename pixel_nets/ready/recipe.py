"""The settings of the ready model's training."""

from dataclasses import dataclass, replace

from cloudtag.engine.schedule import FROM_SCRATCH, Schedule

BANDS = ("blue", "green", "red", "nir", "swir1", "cirrus")
BLUE, GREEN, RED, NIR, SWIR1, CIRRUS = range(len(BANDS))
FINEST_RESOLUTION = 10.0
MARGIN = 224
TILE_SIZE = 512


@dataclass(frozen=True)
class Dataset:
    """How a directory of scenes is read and weighted."""

    weight: float  # in proportion to its fraction of the crops
    coding: str = ""  # of its truth masks; empty if it has only tags
    is_surface: bool = False  # surface reflectance, and not top-of-atmosphere
    is_coarse: bool = False  # its outlines are approximate, and omit small clouds
    reductions: tuple[int, ...] = ()  # it is also learnt with pixels coarser by these factors


DATASETS = {
    "oncloudn": Dataset(0.33, "binary", is_surface=True, is_coarse=True, reductions=(4, 7, 11)),
    "sparcs": Dataset(0.28, "sparcs", reductions=(2, 3, 4)),
    "cloudsen12": Dataset(0.12, "cloudsen12", reductions=(3,)),
    "oscd": Dataset(0.045),
    "sen12mscr": Dataset(0.025),
    "landscapes": Dataset(0.025),
    "marida": Dataset(0.02, is_surface=True),
    "eurosat": Dataset(0.025, is_surface=True),
    "sea-ice": Dataset(0.005),
}


@dataclass(frozen=True)
class SensorSettings:
    """The fractions of the crops that get each simulated effect."""

    other_level: float = 0.3  # surface for top-of-atmosphere reflectance, or the reverse
    gain: float = 0.55
    ice_cloud: float = 0.2
    refocused: float = 0.3
    coarse_colour: float = 0.2  # green and red are sharpened from half the resolution
    quantised: float = 0.15
    saturated: float = 0.2
    framed: float = 0.04
    picture: float = 0.28
    # Of the crops that have an optional band, those that keep it
    real_band: float = 0.7
    synthetic_band: float = 0.55


@dataclass(frozen=True)
class ReadyRecipe:
    """The defaults are for a GPU. Fractions are of all crops."""

    schedule: Schedule = replace(FROM_SCRATCH, steps=16_000, warm_up=0.02)
    teacher_schedule: Schedule = Schedule(3000, 1e-3, 0.05, decay="poly", averaged_fraction=0.1)
    scene_schedule: Schedule = Schedule(1000, 2e-3, decay="poly", warm_up=0.08)
    teacher_backbone: str | None = "resnet18"  # with None, a ready model supplies only shadows
    crop_sizes: tuple[int, ...] = (256, 384, 256, 128, 512, 192)  # batch by batch
    batch_pixels: int = 64 * 256**2
    max_scene_count: int = 2000  # of a dataset; a tile takes 4 MiB
    painted_tile_count: int = 800
    painted_cloud_weight: float = 0.18  # beside the weights of DATASETS
    painted_ground_weight: float = 0.09
    reduced_fraction: float = 0.25
    rotated_fraction: float = 0.25
    enlarged_fraction: float = 0.22
    max_zoom: float = 8
    sensors: SensorSettings = SensorSettings()
    teacher_weight: float = 0.35  # in the cloud target of a dataset with coarse outlines
    # Weights in the loss
    small_cloud_weight: float = 10
    opaque_cloud_weight: float = 7
    shadow_weight: float = 1.6  # against lit ground
    context_weight: float = 0.3
    shift_weight: float = 5

    def adapt_to_cpu(self) -> "ReadyRecipe":
        """Return this recipe with batches that 2 cores can train in hours.

        It has no teacher, since one that a CPU trains is less accurate than the ready model.
        """
        return replace(
            self,
            teacher_backbone=None,
            scene_schedule=replace(self.scene_schedule, steps=300),
            schedule=replace(self.schedule, steps=22_000),
            crop_sizes=(160, 192, 128),
            batch_pixels=5 * 256**2,
            painted_tile_count=600,
        )

    def adapt_to_fine_tuning(self) -> "ReadyRecipe":
        """Return this recipe at the learning rate and the length that a trained model needs."""
        steps = self.schedule.steps // 2
        schedule = replace(self.schedule, steps=steps, learning_rate=1.5e-3, warm_up=0.03)
        return replace(self, schedule=schedule, teacher_backbone=None)

    def shorten(self, fraction: float) -> "ReadyRecipe":
        """Return this recipe with a `fraction` of its steps."""
        pixel, teacher, scene = (
            replace(schedule, steps=max(round(fraction * schedule.steps), 1))
            for schedule in (self.schedule, self.teacher_schedule, self.scene_schedule)
        )
        return replace(self, schedule=pixel, teacher_schedule=teacher, scene_schedule=scene)
