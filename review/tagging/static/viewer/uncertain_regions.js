// Iterates over the uncertain regions: a scene's contradicted tags, then where its mask is least certain.

import { getJson } from "../shared/api.js";
import { showMessage } from "../shared/messages.js";
import { getTileKey } from "../shared/tags.js";
import { getTileBounds, zoomToBounds } from "./map.js";
import { getListedScenes } from "./scenes.js";
import { openScene, scene } from "./open_scene.js";

const visited = new Set();
const finished = new Set();

/** Goes to the next region, if need be in the next scene of the list. Returns it, or null. */
export async function goToNextUncertainRegion() {
  const isNew = (region) => !visited.has(getTileKey(region));
  for (;;) {
    let region = scene.tags.find((tile) => tile.saved.disputed && isNew(tile));
    if (!region) {
      const { regions, readyFraction } = await getJson("/uncertain", { scene: scene.name });
      const tagged = new Set(scene.tags.map(getTileKey));
      const tiles = regions.map((box) => ({ ...box, scene: scene.name, saved: null }));
      region = tiles.find((tile) => isNew(tile) && !tagged.has(getTileKey(tile)));
      if (!region && readyFraction < 1) return showMessage("No other doubtful region yet: the scene is still being masked.", { isProblem: false });
    }
    if (region) {
      visited.add(getTileKey(region));
      zoomToBounds(getTileBounds(region, scene).pad(0.1));
      return region;
    }
    finished.add(scene.name);
    const next = getListedScenes().find(({ name }) => !finished.has(name));
    if (!next) break;
    await openScene(next.name);
  }
  visited.clear();
  finished.clear();
  return showMessage("You have seen every doubtful region in the listed scenes. The next starts anew.", { isProblem: false });
}
