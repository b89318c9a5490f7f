"""Plan a labelling run, from the scenes' headers and the tags."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cloudtag.data.errors import ModelError, TagError
from cloudtag.data.io.files import compute_fingerprint
from cloudtag.data.labels.points import Split, read_points
from cloudtag.data.labels.tags import read_confirmed_tags, read_tags
from cloudtag.data.labels.tiles import TileTag
from cloudtag.data.scenes.bands import sort_bands
from cloudtag.data.scenes.scene import Scene
from cloudtag.data.scenes.working_grid import get_working_bounds
from cloudtag.pipeline.config import LabellingConfig
from cloudtag.pipeline.state.hashes import RELEASE
from cloudtag.pipeline.state.layout import AUTO_TAGS, REFINER, SCENE_NET
from cloudtag.pipeline.state.plan import CorrectionRecord, Plan
from cloudtag.pipeline.state.records import ModelMetadata
from cloudtag.pipeline.steps.labelling.auto_tags import load_automatic_tags
from cloudtag.pipeline.steps.labelling.strategies import Strategy, select_strategy
from cloudtag.pipeline.steps.labelling.training_data import select_scene_net_points
from cloudtag.pipeline.steps.planning import Planner
from cloudtag.pipeline.steps.scenes import SceneSet, get_common_values, select_common_bands

_log = logging.getLogger("cloudtag")


def survey_inputs(config: LabellingConfig, input_key: str) -> Plan:
    """Validate the scenes, tags and corrections, and return the plan that the stages follow.

    Args:
        config: The run's options.
        input_key: The hash of the options and input files, under which the result is recorded.
    """
    start_time = time.perf_counter()
    planner = Planner(config, "BuildPseudoLabels", config.load_read_options(), input_key)
    plan = planner.plan
    scenes = planner.scenes
    plan.attempt = config.attempt
    planner.outputs.require_free([SCENE_NET, REFINER])
    if scenes.usable and config.tag_file:
        plan.tags = read_tags(config.tag_file, scenes.grids)
        plan.confirmed_tags = read_confirmed_tags(config.tag_file, scenes.grids)
    if scenes.usable and config.point_file:
        plan.points = read_points(config.point_file, scenes.grids)
    planner.hash_inputs([config.weights_file, config.start_file, *config.correction_files])
    auto_file = config.output_directory / AUTO_TAGS
    is_edited = planner.outputs.is_changed(AUTO_TAGS)
    plan.has_auto_tags = not config.tag_file and (is_edited or not plan.training_points)
    if scenes.usable and plan.has_auto_tags:
        plan.tags = load_automatic_tags(config, planner)
        plan.has_unedited_auto_tags = not is_edited
        plan.confirmed_tags = read_confirmed_tags(auto_file, scenes.grids) if is_edited else {}
    plan.skip_scenes({}, has_others=bool(scenes.usable))
    strategy = _plan_scene_net(config, planner)
    if not (strategy.card.scene_backbone or _has_clear_ground(plan)):
        cause = f"{config.point_file}: every training point is cloud"
        if plan.tags:
            cause = f"{config.tag_file or auto_file}: every tile is tagged 'overcast'"
        raise TagError(
            f"{cause}, so there is no example of clear ground. Tag some cloudless tiles on each "
            "kind of ground; they may be as small as 64 px."
        )
    planner.add_scenes()
    if config.corrections_path:
        _add_corrections(planner, config.corrections_path, config.is_default_corrections)
    plan.refiner_recipe = compute_fingerprint(
        (config.refine, config.refine_steps or config.scene_steps),
        [
            (plan.scenes[name].key, x.key)
            for name, x in plan.corrections.items()
            if name in plan.scenes
        ],
        [(plan.scenes[name].key, points) for name, points in plan.training_points.items()],
    )
    _log_plan(plan, scenes, strategy)
    plan.seconds["SurveyInputs"] = round(time.perf_counter() - start_time, 2)
    return plan


def _has_clear_ground(plan: Plan) -> bool:
    points = [point for points in plan.training_points.values() for point in points]
    tags = set(plan.count_tags())
    return bool(tags - {TileTag.OVERCAST}) or not all(point.label.is_cloud for point in points)


def _plan_scene_net(config: LabellingConfig, planner: Planner) -> Strategy:
    """Select the strategy, and set the plan's steps, values, bands, stretch and model key."""
    plan = planner.plan
    scenes = planner.scenes.usable
    tagged = [scenes[name] for name in plan.tags]
    values = get_common_values(tagged or [scenes[name] for name in plan.training_points or scenes])
    compatible = [scene for scene in scenes.values() if scene.values.category == values.category]
    shared_bands = select_common_bands(compatible, config.chosen_bands)

    def plan_bands(bands: Sequence[str], is_quiet: bool) -> Strategy:
        strategy = select_strategy(config, bands, values, is_quiet)
        plan.set_model_inputs(strategy.card)
        plan.resolution = config.resolution or plan.resolution
        megapixels = sum(_count_tagged_pixels(plan, scene) for scene in tagged) / 1e6
        points = select_scene_net_points(config, strategy.card, plan)
        learnt = [scenes[name] for name in sorted({*plan.tags, *points})]
        steps = config.scene_steps or strategy.count_scene_steps(plan, megapixels)
        plan.steps = steps if learnt else 0
        start_file = strategy.start_file
        plan.start_digest = planner.digests.get_digest(start_file) if start_file else ""
        plan.model_key = compute_fingerprint(
            (RELEASE, config.backbone_name, plan.steps, config.seed, plan.resolution),
            (
                plan.start_digest,
                config.weights_file and planner.digests.get_digest(config.weights_file),
            ),
            (config.method.rules, config.method.tags, config.method.scene_net),
            [planner.digests.compute_scene_key(scene, plan.get_bands(scene)) for scene in learnt],
            (plan.bands, plan.optional_bands, plan.values, plan.has_unedited_auto_tags),
            (plan.tags, plan.confirmed_tags, points),
        )
        return strategy

    # An added scene with fewer bands must not replace the model, and with it every mask.
    published = planner.outputs.read_metadata(SCENE_NET, ModelMetadata)
    published_key = planner.outputs.get_key(SCENE_NET)
    if published and not (config.chosen_bands or config.retrain or published.bands_chosen):
        with suppress(ModelError):  # a new --start may not take the old bands
            strategy = plan_bands(published.bands, is_quiet=True)
    if plan.model_key != published_key:
        strategy = plan_bands(shared_bands, is_quiet=False)
    if published and plan.model_key == published_key:
        plan.stretch = published.stretch
    elif not plan.stretch:
        plan.stretch = planner.scenes.compute_stretch(plan.tags or scenes, shared_bands)
    return strategy


def _count_tagged_pixels(plan: Plan, scene: Scene) -> float:
    """Return the tagged area of `scene` in pixels of the working grid."""
    working = get_working_bounds(scene, plan.resolution, plan.finest_resolution)
    return working.area / scene.grid.bounds.area * sum(x.box.area for x in plan.tags[scene.name])


def _add_corrections(planner: Planner, root: Path, is_default: bool) -> None:
    from cloudtag.data.labels.corrections import read_corrections  # shapely is slow to import

    records = planner.plan.corrections
    paths = {name: scene.path for name, scene in planner.scenes.usable.items()}
    for name, correction in read_corrections(root, planner.scenes.grids, paths, is_default).items():
        raster = correction.raster
        key = compute_fingerprint(
            raster and planner.digests.get_digest(Path(raster)), correction.shapes
        )
        records[name] = CorrectionRecord(key, raster, correction.has_classes, [*correction.shapes])
    if records:
        _log.info("Scenes with corrections from %s: %d.", root, len(records))
    elif not is_default:
        _log.warning("%s: holds no raster, GeoJSON, GeoPackage or shapefile to correct by.", root)


def _log_plan(plan: Plan, scenes: SceneSet, strategy: Strategy) -> None:
    counts = plan.count_tags()
    used_bands = sort_bands(
        band for scene in plan.scenes.values() for band in plan.get_bands(scene)
    )
    _log.info(
        "Scenes: %d, of which %d tagged. Tags: %s. Bands: %s.",
        len(plan.scenes),
        len(plan.tags),
        ", ".join(f"{counts[tag]} {tag}" for tag in TileTag),
        ", ".join(used_bands),
    )
    if plan.points:
        counts_by_split = Counter(x.split for points in plan.points.values() for x in points)
        _log.info("Points: %s.", ", ".join(f"{counts_by_split[x]} {x}" for x in Split))
    available_bands = {band for scene in scenes.usable.values() for band in scene.bands}
    strategy.log_plan(plan, sort_bands(available_bands - set(used_bands)))
