"""A large pretrained network that supplies the labels that a dataset lacks.

It learns from the drawn labels alone. Its predictions then give shadows and thin cloud to datasets
without them, label the scenes tagged `cloudy`, and refine coarse outlines.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from cloudtag.data.labels.codings import ALL_CLASSES, NODATA
from cloudtag.engine.device import select_training_dtype
from cloudtag.engine.normalisation import Normalisation
from cloudtag.engine.optional_bands import ABSENT, ABSENT_IN_RGB8
from cloudtag.engine.sampling import find_small_clouds
from cloudtag.engine.weights import build_stem
from cloudtag.pixel_nets.layers import build_conv_block, upsample
from cloudtag.pixel_nets.losses import compute_target_logits
from cloudtag.pixel_nets.nets.fast import expand_log_odds
from cloudtag.pixel_nets.ready.recipe import BANDS
from cloudtag.pixel_nets.ready.samples import ReadySampler
from cloudtag.pixel_nets.segmenter import Segmenter

_DECODER_WIDTHS = 32, 48, 64, 128  # from stride 2
_BATCH_SIZE = 8
_SHADOW_INPUT_SIZE = 160


class Teacher(nn.Module):
    """A U-Net on a timm ResNet, whose parts are taken over."""

    def __init__(self, resnet: Any) -> None:
        super().__init__()
        self.stem = build_stem(resnet.conv1, BANDS)
        self.from_flags = nn.Conv2d(len(BANDS) + 1, self.stem.out_channels, 1)
        self.encoder = nn.ModuleList([nn.Sequential(resnet.bn1, resnet.act1)])
        self.encoder.append(nn.Sequential(resnet.maxpool, resnet.layer1))
        self.encoder.extend([resnet.layer2, resnet.layer3, resnet.layer4])
        widths = [entry["num_chs"] for entry in resnet.feature_info]
        lower_widths = *_DECODER_WIDTHS[1:], widths[-1]
        self.from_skips, self.from_below = (
            nn.ModuleList(
                build_conv_block(x, y, 1) for x, y in zip(inputs, _DECODER_WIDTHS, strict=True)
            )
            for inputs in (widths[:-1], lower_widths)
        )
        self.decoder = nn.ModuleList(build_conv_block(width, width) for width in _DECODER_WIDTHS)
        # Coarse outlines train outputs of their own, so that they teach the features alone.
        self.head = nn.Conv2d(_DECODER_WIDTHS[0], 2 * (len(ALL_CLASSES) - 1), 1)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: torch.Tensor, is_coarse: torch.Tensor) -> torch.Tensor:
        """Return the logits of `images`, in the style of coarse outlines where `is_coarse`."""
        corner = images[..., :1, :1]
        flags = torch.cat([corner <= ABSENT, corner[:, -1:] <= ABSENT_IN_RGB8], 1).float()
        features = Normalisation()(images) * (corner > ABSENT)
        features = self.stem(features.contiguous(memory_format=torch.channels_last))
        features = features + self.from_flags(flags)
        skips = [features := encode(features) for encode in self.encoder]
        for level in reversed(range(len(self.decoder))):
            below = upsample(self.from_below[level](features), 2).type_as(features)
            features = self.decoder[level](below + self.from_skips[level](skips[level]))
        fine, coarse = self.head(features).chunk(2, 1)
        return expand_log_odds(torch.where(is_coarse, coarse, fine), 2)


@torch.no_grad()
def complete_labels(
    sampler: ReadySampler, predict: Callable[[torch.Tensor], torch.Tensor], coarse_weight: float
) -> None:
    """Fill in the unknown labels of the sampler's tiles.

    Args:
        sampler: Its labels are changed in place.
        predict: Maps (N, BANDS, H, W) inputs to soft targets, which are NaN where it is no judge.
        coarse_weight: The prediction's weight in the cloud target of tiles with coarse outlines.
    """
    for start in range(0, len(sampler.images), _BATCH_SIZE):
        tiles = slice(start, start + _BATCH_SIZE)
        metadata = {name: values[tiles] for name, values in sampler.metadata.items()}
        is_real = metadata["has_band"] & ~metadata["is_synthetic"]
        fill = torch.where(metadata["is_picture"], ABSENT_IN_RGB8, ABSENT)
        percent = 100 * predict(torch.where(is_real, sampler.images[tiles].float(), fill))
        labels = sampler.labels[tiles]
        target = torch.where(labels[:, :3] == NODATA, percent, labels[:, :3])
        is_coarse = metadata["is_coarse"]
        cloud = target[:, :1]
        cloud += coarse_weight * is_coarse * (percent[:, :1] - cloud).nan_to_num()
        # Coarse outlines omit small clouds, so neither label is trusted where one is predicted.
        is_small = np.stack([find_small_clouds(x) for x in (percent[:, 0] > 50).cpu().numpy()])
        cloud.masked_fill_(is_coarse & torch.tensor(is_small[:, None]).to(cloud.device), NODATA)
        labels[:, :3] = torch.where(
            labels[:, 3:] == NODATA, NODATA, target.round().nan_to_num(NODATA)
        )


def predict_targets(teacher: Teacher, images: torch.Tensor) -> torch.Tensor:
    """Return the soft target of `images`, as the mean over two opposite directions of the sun."""
    device = images.device
    precision = select_training_dtype(device)
    is_coarse = torch.zeros((), dtype=torch.bool, device=device)
    with torch.autocast(device.type, precision, enabled=precision != torch.float32):
        logits = teacher(images, is_coarse) + teacher(images.flip(2, 3), is_coarse).flip(2, 3)
    return compute_target_logits(logits / 2, ALL_CLASSES).sigmoid()


def predict_shadows(network: Segmenter, images: torch.Tensor) -> torch.Tensor:
    """Return a soft target of shadow alone, from a coarser copy in which wide shadows are small."""
    channels = [BANDS.index(band) for band in network.card.inputs]
    reduced = functional.interpolate(images[:, channels], _SHADOW_INPUT_SIZE, mode="area")
    reduced = torch.where(images[:, channels, :1, :1] <= ABSENT, reduced.round(), reduced)
    logits = compute_target_logits(network.compute_logits(reduced), ALL_CLASSES)[:, 2:]
    shadow = functional.interpolate(logits, images.shape[2:], mode="bilinear").sigmoid()
    return functional.pad(shadow, (0, 0, 0, 0, 2, 0), value=torch.nan)
