"""The scenes that a labelling run's survey has opened, so that no stage opens a chip again."""

import pickle
from functools import lru_cache

from cloudtag.data.scenes.scene import Scene


class OpenedScenes:
    """It holds pickles, which reach a worker process at no cost for the scenes that it skips."""

    def __init__(self) -> None:
        self._pickles: dict[str, bytes] = {}

    def add_scene(self, key: str, scene: Scene) -> None:
        """Keep `scene` under the `key` of its record."""
        self._pickles[key] = pickle.dumps(scene)

    def load_scene(self, key: str) -> Scene | None:
        """Return the scene under `key`, if it was added in this process or in its parent."""
        return pickle.loads(content) if (content := self._pickles.get(key)) else None


@lru_cache(1)
def get_opened_scenes(_input_key: str) -> OpenedScenes:
    """Return the scenes of the run whose inputs have this hash. Only the latest run's are kept."""
    return OpenedScenes()
