"""STAC: finding items in documents, and the bands among an item's assets."""
