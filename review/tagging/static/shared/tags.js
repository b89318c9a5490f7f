// Tiles and their tags. A tile's `saved` is its state in the tag file, or null.

import { postChange } from "./api.js";
import { showMessage } from "./messages.js";

export const getTileFields = ({ scene, x, y, size }) => ({ scene, x, y, size });
export const getTileKey = (tile) => JSON.stringify(getTileFields(tile));
export const formatTileName = (tile) => `${tile.scene}, x ${tile.x}, y ${tile.y}`;
export const isAccepted = (tile) => Boolean(tile.saved) && !tile.saved.auto;

const isSame = (one, other) => one?.tag === other?.tag && one?.auto === other?.auto;

/** Returns the change that gives a tile a tag, or with none removes it. Repeating a contradicted tag confirms it. */
export function createChange(tile, tag) {
  const { saved } = tile;
  const confirmed = Boolean(saved && saved.tag === tag && !saved.auto && (saved.disputed || saved.confirmed));
  return { ...getTileFields(tile), before: saved, after: tag ? { tag, auto: false, confirmed } : null };
}

/**
 * Saves changes, and returns the response with those that were `applied`, and each tile's new state by
 * its key. The file wins where it has changed meanwhile; such a tile has a `conflict`.
 */
export async function saveTags(changes, describe = formatTileName) {
  const response = await postChange("/tags", { changes });
  const tiles = new Map();
  const conflicts = [];
  changes.forEach((change, index) => {
    const { saved } = response.results[index];
    const conflict = !isSame(change.after, saved);
    tiles.set(getTileKey(change), { saved, conflict });
    if (conflict) conflicts.push(`${describe(change)} is ${saved?.tag ?? "untagged"}`);
  });
  if (conflicts.length) showMessage(`Changed elsewhere, and not overwritten: ${conflicts.join("; ")}.`);
  const applied = changes.filter((_, index) => response.results[index].isChanged);
  return { ...response, applied, tiles, hasConflict: conflicts.length > 0 };
}
