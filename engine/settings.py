"""The parameters of the networks' training. Importing this loads no array library."""

from dataclasses import dataclass, replace
from pathlib import Path

from cloudtag.data.synthetic.settings import PaintSettings
from cloudtag.engine.schedule import FROM_SCRATCH, Schedule


@dataclass(frozen=True)
class StepBudget:
    """The default length of a training, which grows with the area that it learns from."""

    per_megapixel: int
    minimum: int
    maximum: int

    def get_step_count(self, megapixels: float) -> int:
        """Return the step count for a training area of `megapixels`."""
        return min(max(round(self.per_megapixel * megapixels), self.minimum), self.maximum)


@dataclass(frozen=True)
class SceneNetSettings:
    steps: StepBudget = StepBudget(80, 600, 2000)
    schedule: Schedule = Schedule(0, bfloat16_on_cpu=True)
    adaptation_steps: StepBudget = StepBudget(20, 60, 160)  # if the first pass is the result
    preview_steps: int = 12  # if a second pass adapts a model, and only the report shows the first
    point_tile_size: int = 16  # px of the tile that stands for a point
    adaptation_schedule: Schedule = Schedule(
        0, 7e-4, 0, warm_up=0.1, bfloat16_on_cpu=True, frozen_norms=True
    )
    # From each fraction of the steps on: the size and the count of a batch's samples.
    phases: tuple[tuple[float, tuple[tuple[int, int], ...]], ...] = (
        (0.0, ((256, 4), (256, 3))),
        (0.3, ((256, 4), (128, 10))),
        (0.6, ((256, 4), (128, 8), (64, 8))),
    )
    patch_bytes: int = 640 * 2**20
    cloudy_fraction: float = 0.4  # of the samples
    overcast_fractions: tuple[float, float] = (0.06, 0.25)  # between them, that of the tagged area
    painted_fraction: float = 0.7  # of the clear samples
    paint: PaintSettings = PaintSettings()
    gains: tuple[float, float] = (0.3, 0.05)  # log gain jitter: of all bands, and of each
    scene_exponent: float = -0.5  # a tile weighs its scene's count of such tiles to this power
    known_from: float = 0.7  # the fraction of a cell that must be labelled
    bag_weight: float = 0.5
    bag_sharpness: float = 2.0
    gap_fraction: float = 0.15  # of a cloudy tile that is taken to be clear
    hazy_gap_fraction: float = 0.01  # of a nearly covered tile, where more would put holes in cloud
    # For `fusion.cloudy_tiles`
    haze_percentile: float = 99
    trusted_fraction: float = 1 / 16  # of the parts of a large cloudy tile
    square_size: int = 16  # px of the squares that replace missing clear tags
    clearest_fractions: tuple[float, float] = (1 / 8, 0.5)  # of a tile's squares, then of all those
    dim_haze: float = 0.1
    even_blue: float = 0.005  # standard deviation


@dataclass(frozen=True)
class CropSettings:
    """The augmentation of pixel nets' crops. Fractions are of the clear crops."""

    varied_fraction: float = 0.7
    salt_fraction: float = 0.0  # of those whose ground is varied
    painted_fraction: float = 0.5
    paint: PaintSettings = PaintSettings()
    gains: tuple[float, float] = (0.3, 0.05)  # log gain jitter: of all bands, and of each


@dataclass(frozen=True)
class RefinerRecipe:
    """The second pass from tags alone. Fractions are of its crops."""

    steps: StepBudget
    schedule: Schedule
    crops: CropSettings
    clear_fraction: float
    corrected_fraction: float  # whose targets the user's corrections changed
    cleared_below: float  # in a clear crop, lower probabilities become 0
    point_crops: int = 2  # added to each part of a batch, if there are points
    point_weight: float = 0.5  # of a point, against that of a crop
    point_smoothing: float = 0.05  # the distance of a point's target from 0 or 1


@dataclass(frozen=True)
class AdaptationSettings:
    """The fine-tuning of a trained model on tags, points and corrections."""

    schedule: Schedule = Schedule(0, 4e-4, 0, min_warm_up_steps=8, frozen_norms=True)
    crop_size: int = 128
    part_size: int = 6  # crops
    part_count: int = 2  # of a batch
    epochs: int = 3
    min_steps: int = 40  # fewer only shift the probability of all pixels
    # Few answers are a noisy sample, so the learning rate is proportional to an epoch's crop count
    # within this range, and is the schedule's at its end.
    rate_crop_counts: tuple[int, int] = (10, 60)
    # Within this range it falls further, or the minimum steps would overfit a handful of answers.
    sparse_crop_counts: tuple[int, int] = (3, 20)
    point_rate_weight: float = 0.25  # a point counts so much there, since one pixel is memorised
    max_answer_crops: int = 8  # of one answer in an epoch
    max_corrected_regions: int = 1000
    gains: tuple[float, float] = (0.05, 0)  # log gain jitter: of all bands, and of each
    tag_mistake_rate: float = 0.05  # the assumed probability that a tag is wrong
    point_mistake_rate: float = 0.2  # higher, or a few wrong points tip faint haze into cloud
    # Of a tile's pixels: those that decide whether it has cloud, and whether it has clear ground
    extreme_fractions: tuple[float, float] = (0.01, 0.2)
    # Of the starting model's prediction in a crop, against an answer: in a layer that some answer
    # labels, and in any other
    start_weights: tuple[float, float] = (0.15, 0.5)
    painted_crops: int = 1  # added to each part
    painted_weight: float = 3  # of such a crop, against an answer
    paint: PaintSettings = PaintSettings(cirrus_edge=0.02, cirrus_fraction=0.8)
    thin_weight: float = 0.1  # of the thin layer's loss, against that of the other two
    held_out_period: int = 5  # one in so many tags is held out until the last epoch
    last_epoch_rate: float = 0.4  # of the learning rate, which has decayed by then
    held_out_counts: tuple[int, int] = (2, 100)  # the minimum and the maximum

    def count_crops(self, area: int) -> int:
        """Return how many crops an epoch takes of an answer about `area` pixels."""
        return int(min(max(round(area**0.5 / self.crop_size), 1), self.max_answer_crops))

    def get_schedule(self, steps: int, crop_count: int, point_count: int) -> Schedule:
        """Return the schedule of `steps`. Of an epoch of `crop_count`, `point_count` are points."""
        rate = self.schedule.learning_rate
        for count, (low, high) in (
            (crop_count - (1 - self.point_rate_weight) * point_count, self.rate_crop_counts),
            (crop_count, self.sparse_crop_counts),
        ):
            rate *= min(max(count, low), high) / high
        return replace(self.schedule, steps=steps, learning_rate=rate)

    def adapt_to_last_epoch(self) -> "AdaptationSettings":
        """Return the settings of the training that adds the held-out tags."""
        rate = self.last_epoch_rate * self.schedule.learning_rate
        return replace(self, schedule=replace(self.schedule, learning_rate=rate))

    def count_steps(self, crop_count: int) -> int:
        """Return the default step count, if an epoch has `crop_count` crops."""
        epoch_steps = -(-crop_count // (self.part_size * self.part_count))
        return max(self.epochs * epoch_steps, self.min_steps) if crop_count else 0


@dataclass(frozen=True)
class PixelNetSettings:
    """For the second pass's network, and for segmenters."""

    patch_pixels: tuple[float, float] = (
        80e6,
        400e6,
    )  # the maximum takes 4 GB of disk with four bands
    refiner: RefinerRecipe = RefinerRecipe(
        StepBudget(30, 600, 1600),
        FROM_SCRATCH,
        # Pixels can show smaller clouds and fainter edges than the scene net's cells.
        CropSettings(0.7, 0.15, 0.6, PaintSettings(cumulus_edge=0.025, cumulus_sizes=(12, 200))),
        clear_fraction=0.35,
        corrected_fraction=0.15,
        cleared_below=0.2,
    )
    without_optional_fraction: float = 0.1  # of crops, so that a model can still do without them
    scene_exponent: float = -0.5  # such a crop weighs its scene's count of them to this power
    clear_percent: float = 3  # a clear crop's mean cloud probability is under this
    unknown_percent: int = 30  # what an unknown pixel adds to that mean
    segmenter_crops: CropSettings = CropSettings()
    fine_tuning_crops: CropSettings = CropSettings(0, 0, 0.3, gains=(0.1, 0.02))
    fine_tuning: tuple[float, float] = (
        0.2,
        0.15,
    )  # fractions of a recipe's steps and learning rate
    min_scenes_to_split: int = 5  # scenes
    held_out_fraction: float = 0.1
    validation_fraction: float = 0.008  # each validation uses this fraction of all training crops
    max_validation_batches: int = 24

    def get_pixel_budget(self, drawn_pixels: int) -> int:
        """Return the labelled pixel count to gather, if training samples `drawn_pixels`."""
        return int(min(max(drawn_pixels, self.patch_pixels[0]), self.patch_pixels[1]))


@dataclass(frozen=True)
class TrainingConfig:
    """The user's options for one training, and the files that it starts from."""

    steps: int  # 0 gives a segmenter its recipe's
    seed: int
    device: str
    checkpoint: Path
    weights: Path | None = None  # of the backbone, in place of the download
    start: Path | None = None  # a model file to fine-tune
