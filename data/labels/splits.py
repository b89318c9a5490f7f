"""Split scenes into training, validation and test sets that have no ground in common."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cloudtag.data.io.files import compute_fingerprint
from cloudtag.data.io.rasters import Grid
from cloudtag.data.labels.geometry import compute_footprint

SPLITS = ("train", "validation", "test")
_HELD_OUT_FRACTION = 0.1
_MIN_USEFUL_CLOUD_FRACTION = 0.01


def group_by_footprint(grids: Mapping[str, Grid]) -> list[list[str]]:
    """Return the names in `grids`, in groups that are connected by overlapping footprints.

    A scene that is not georeferenced is a group of its own.
    """
    names = sorted(grids)
    footprints = np.array([compute_footprint(grids[name]) for name in names], object)
    # The copy a full turn to the west meets the neighbours across the antimeridian.
    pieces = np.concatenate([footprints, shapely.transform(footprints, lambda x: x - (360, 0))])
    regions = shapely.get_parts(shapely.union_all(pieces))
    points = shapely.point_on_surface(pieces)
    piece_indices, region_indices = shapely.STRtree(regions).query(points, "intersects")
    edges = piece_indices % len(names), len(names) + region_indices
    node_count = len(names) + len(regions)
    graph = coo_array((np.ones(len(piece_indices)), edges), (node_count, node_count))
    groups = defaultdict(list)
    for name, label in zip(names, connected_components(graph, directed=False)[1], strict=False):
        groups[label].append(name)
    return list(groups.values())


def assign_splits(
    groups: list[list[str]], get_cloud_fraction: Callable[[str], float], seed: int
) -> dict[str, list[str]]:
    """Return the scenes of each of SPLITS. With fewer than three groups, all are for training.

    Args:
        groups: Sorted scene names. Each group stays in one split.
        get_cloud_fraction: Returns the fraction of a scene that is labelled as cloud. It is called
            only until each split has a cloudy scene.
        seed: Selects the order of the groups, in which an added scene moves few others.
    """
    scene_count = sum(map(len, groups))
    held_out_count = max(round(_HELD_OUT_FRACTION * scene_count), 1)
    remaining = sorted(groups, key=lambda group: compute_fingerprint(seed, group[0]))
    splits: dict[str, list[str]] = {split: [] for split in SPLITS}

    def find_cloudiest(candidates: list[list[str]]) -> list[str]:
        for minimum in _MIN_USEFUL_CLOUD_FRACTION, 0:
            for group in candidates:
                if any(get_cloud_fraction(name) > minimum for name in group):
                    return group
        return candidates[0]

    can_hold_out = len(groups) >= len(SPLITS)
    # Each split starts with a group that has cloud, as long as any is left.
    for split in SPLITS if can_hold_out else ():
        sign = -1 if split == "train" else 1  # a group that is too large to hold out
        first = find_cloudiest(sorted(remaining, key=lambda x: sign * max(len(x), held_out_count)))
        remaining.remove(first)
        splits[split] += first
    for group in remaining:
        unfilled = [x for x in SPLITS[1:] if len(splits[x]) + len(group) <= held_out_count]
        splits[unfilled[0] if unfilled and can_hold_out else "train"] += group
    return {split: sorted(names) for split, names in splits.items()}
