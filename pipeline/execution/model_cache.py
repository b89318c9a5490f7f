"""Per-process model cache. Only the path is pickled to dask workers."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from cloudtag.data.io.files import get_file_signature
from cloudtag.pixel_nets.model import Model, load_model

_load_lock = threading.Lock()


@lru_cache(2)
def _load_cached(load: Callable[..., Any], _file_signature: str, *arguments: Hashable) -> Any:
    return load(*arguments)


def _get_cached(*key: Any) -> Any:
    with _load_lock:
        return _load_cached(*key)


def clear_cache() -> None:
    """Free the networks' working memory in this process. Workers keep theirs for the next run."""
    _load_cached.cache_clear()


def get_cached_model(path: Path, device: str, weights: Path | None = None) -> Model:
    """Return `load_model(path, device, weights)`, in a form that pickles without its arrays."""
    get_model = partial(_get_cached, load_model, get_file_signature(path), path, device, weights)
    model: Model = get_model()
    inference = replace(
        model.inference,
        run=lambda *inputs: get_model().inference.run(*inputs),
        prepare=lambda *arguments: get_model().inference.prepare(*arguments),
    )
    return replace(model, inference=inference)


def get_cached_scene_net(path: Path, device: str) -> Callable[..., np.ndarray]:
    """Return a function that calls `predict_cell_map` for the scene net at `path`."""
    from cloudtag.scene_nets.maps import SceneMapper

    get_mapper = partial(_get_cached, SceneMapper, get_file_signature(path), path, device)
    return lambda *arguments: get_mapper().predict_cell_map(*arguments)
