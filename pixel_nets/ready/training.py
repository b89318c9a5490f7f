"""Train the teacher and the ready model's two networks, and write the model file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from cloudtag.data.errors import ModelError
from cloudtag.data.io.files import write_atomically
from cloudtag.data.labels.codings import ALL_CLASSES
from cloudtag.data.scenes.values import RadiometryType
from cloudtag.engine.initialisation import initialise_from_scratch, renormalise_coarse_layers
from cloudtag.engine.model_file import ModelCard, read_model
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.schedule import Schedule
from cloudtag.engine.training import TrainingJob, train
from cloudtag.engine.weights import (
    load_pretrained_backbone,
)
from cloudtag.pixel_nets.ready.averaging import average_weights, validate_compatible
from cloudtag.pixel_nets.ready.losses import (
    compute_cell_loss,
    compute_pixel_loss,
    compute_teacher_loss,
)
from cloudtag.pixel_nets.ready.pool import build_pool, load_pool
from cloudtag.pixel_nets.ready.recipe import (
    BANDS,
    FINEST_RESOLUTION,
    MARGIN,
    NIR,
    ReadyRecipe,
)
from cloudtag.pixel_nets.ready.samples import Batch, ReadySampler
from cloudtag.pixel_nets.ready.teacher import (
    Teacher,
    complete_labels,
    predict_shadows,
    predict_targets,
)
from cloudtag.pixel_nets.ready.tiles import LabelledScene
from cloudtag.pixel_nets.registry import READY_MODEL, SCENE_NET, import_network_class
from cloudtag.pixel_nets.segmenter import Segmenter
from cloudtag.pixel_nets.storage import create_network, load_for_fine_tuning, save_network
from cloudtag.scene_nets.network import SceneNet
from cloudtag.scene_nets.storage import read_bundle, save_scene_net

_Network = TypeVar("_Network", bound=nn.Module)
_CALIBRATION_BATCH_COUNT = 6


def build_card(scene_names: Iterable[str]) -> ModelCard:
    """Return the ready model's card. `scene_names` are those that it learns from."""
    card = ModelCard(
        network="fast",
        backbone="",
        bands=BANDS[:NIR],
        optional_bands=BANDS[NIR:],
        normalisation=Normalisation(),
        classes=ALL_CLASSES,
        values=RadiometryType.ANY,
        window=import_network_class("fast").recipe.cpu.window,
        finest_resolution=FINEST_RESOLUTION,
        architecture="two-scale",
        margin=MARGIN,
    )
    return card.add_training_scenes(scene_names)


@dataclass(frozen=True)
class ReadyBuild:
    """Each stage keeps its result in `work_directory`, and is skipped if that is there."""

    scenes: Mapping[str, Sequence[LabelledScene]]  # by dataset
    recipe: ReadyRecipe
    seed: int
    device: torch.device
    work_directory: Path
    backbone_directory: Path | None = None  # of NAME.safetensors files, in place of downloads

    def write_model(self, path: Path) -> None:
        """Run the stages that are not done, and write the model file `path`."""
        network = self.train_pixel_net().cpu()
        scene_file = self.work_directory / "scene-net-model.safetensors"
        scene_card = replace(self.card, network="scene-net", backbone=SCENE_NET.backbone)
        save_scene_net(self.train_scene_net().cpu(), scene_card, scene_file)
        with write_atomically(path) as temporary_path:
            save_network(network, temporary_path, read_bundle(scene_file))

    @cached_property
    def card(self) -> ModelCard:
        return build_card(self.list_scene_names())

    def list_scene_names(self) -> list[str]:
        return [x.scene.name for scenes in self.scenes.values() for x in scenes]

    def train_teacher(self, backbone: str) -> Teacher:
        teacher = Teacher(self._load_backbone(backbone))
        return self._train(
            "teacher", teacher, compute_teacher_loss, self.recipe.teacher_schedule, is_teacher=True
        )

    def train_scene_net(self) -> SceneNet:
        regnet = self._load_backbone(SCENE_NET.backbone)
        network = SceneNet(regnet, self.card.inputs, self.card.normalisation)
        return self._train("scene-net", network, compute_cell_loss, self.recipe.scene_schedule)

    def train_pixel_net(self) -> Segmenter:
        def initialise_weights(network: nn.Module) -> AbstractContextManager[None]:
            size = min(self.recipe.crop_sizes)
            batches = map(self.sampler.draw_batch, range(_CALIBRATION_BATCH_COUNT))
            images = torch.cat([batch.images[..., :size, :size] for batch in batches])
            return initialise_from_scratch(network, images.cpu().numpy())

        torch.manual_seed(self.seed)
        network = create_network(self.card, None)
        schedule = self.recipe.schedule
        return self._train("fast", network, compute_pixel_loss, schedule, initialise_weights)

    @cached_property
    def sampler(self) -> ReadySampler:
        """The sampler of the labels that the teacher has completed."""
        predict = self.prepare_teacher()
        sampler = self.create_sampler()
        complete_labels(sampler, predict, self.recipe.teacher_weight)
        return sampler

    def prepare_teacher(self) -> Callable[[torch.Tensor], torch.Tensor]:
        """Return the function that maps images to soft targets."""
        if backbone := self.recipe.teacher_backbone:
            return partial(predict_targets, self.train_teacher(backbone))
        return partial(predict_shadows, self._load_ready_network().to(self.device))

    def create_sampler(self) -> ReadySampler:
        """Return a sampler of the drawn and painted labels."""
        with torch.random.fork_rng([]):
            torch.manual_seed(self.seed)
            build_pool(self.work_directory, self.scenes, self.recipe, self.seed, self.device)
        return ReadySampler(load_pool(self.work_directory), self.recipe, self.seed, self.device)

    def _load_ready_network(self) -> Segmenter:
        return load_for_fine_tuning(read_model(READY_MODEL)[0], READY_MODEL)

    def _load_backbone(self, name: str) -> nn.Module:
        torch.manual_seed(self.seed)
        directory = self.backbone_directory
        return load_pretrained_backbone(
            name, directory / f"{name}.safetensors" if directory else None
        )

    def _train(
        self,
        name: str,
        network: _Network,
        compute_loss: Callable[[Any, Batch, ReadyRecipe], torch.Tensor],
        schedule: Schedule,
        initialise: Callable[[nn.Module], AbstractContextManager[object]] = nullcontext,
        is_teacher: bool = False,
    ) -> _Network:
        weights_file = self.work_directory / f"{name}.safetensors"
        network.to(self.device)
        if not weights_file.exists():
            sampler = self.create_sampler() if is_teacher else self.sampler
            job = TrainingJob(
                f"Training {name}",
                lambda step, _fit: [[sampler.draw_batch(step)]],
                lambda replica, batch: compute_loss(replica, batch, self.recipe),
                np.random.default_rng(self.seed),
            )
            with initialise(network):
                train(network, job, schedule, weights_file.with_suffix(".checkpoint"))
            with write_atomically(weights_file) as temporary_path:
                weights = network.state_dict()
                save_file({key: x.contiguous() for key, x in weights.items()}, temporary_path)
        network.load_state_dict(load_file(weights_file))
        return network.eval()


@dataclass(frozen=True, kw_only=True)
class ReadyFineTuning(ReadyBuild):
    """A build from an earlier one, whose bands, architecture and scene net it keeps."""

    start: Path
    averaged_models: Mapping[Path, float]  # the fraction of each in the result

    def write_model(self, path: Path) -> None:
        """Train, unless that is done, and write the model file `path`."""
        validate_compatible(self.averaged_models, self.card)
        network = self._load_ready_network()
        schedule = self.recipe.schedule
        self._train("fast", network, compute_pixel_loss, schedule, renormalise_coarse_layers)
        average_weights(network.cpu(), self.averaged_models)
        with write_atomically(path) as temporary_path:
            save_network(network, temporary_path, read_bundle(self.start), self.start)

    @cached_property
    def card(self) -> ModelCard:
        card = read_model(self.start)[0]
        if not card.scene_backbone or not set(card.inputs) <= set(BANDS):
            raise ModelError(f"{self.start}: is no ready model. Give --start an earlier build.")
        return card.add_training_scenes(self.list_scene_names())

    def _load_ready_network(self) -> Segmenter:
        return load_for_fine_tuning(self.card, self.start)
