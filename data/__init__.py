"""Scenes in, reflectance out; tags, mask codings, windows, stores and painted clouds."""
