"""Our own network, for the most accuracy per second on a CPU: a U-Net of plain convolutions.

Nothing runs at full resolution. The logits are upsampled bilinearly from stride 2, which unlike a
sub-pixel convolution cannot leave a lattice. The model card names one of two architectures. In
`two-scale`, the U-Net is shallow, and a context branch on a 4 times coarser copy replaces its
deep levels, so that only that branch runs on a window's wide margin.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from cloudtag.engine.inference import MAX_LOG_ODDS
from cloudtag.engine.model_file import ModelCard
from cloudtag.engine.optional_bands import ABSENT, ABSENT_IN_RGB8
from cloudtag.engine.schedule import FROM_SCRATCH
from cloudtag.pixel_nets.layers import build_conv_block, upsample
from cloudtag.pixel_nets.losses import compute_cross_entropy
from cloudtag.pixel_nets.segmenter import Budget, Recipe, Segmenter

_CONDITIONED_LEVEL = 2  # at stride 8, where the band flags or the context features are added
_MIN_REFLECTANCE = 0.003
_MAX_REFLECTANCE = 2.0
_CENTRE = 0.4
_CIRRUS_GAIN = 4.0


@dataclass(frozen=True)
class Architecture:
    """Channel counts are multiples of 16, the block size of ONNX Runtime's convolutions."""

    encoder_widths: tuple[int, ...]  # from stride 2
    encoder_kernels: tuple[int, ...]  # of each level's second convolution, from stride 4
    decoder_widths: tuple[int, ...]  # from stride 2
    context_widths: tuple[int, ...] = ()  # at strides 8, 16 and 32


ARCHITECTURES = {
    "u-net": Architecture((16, 32, 48, 64, 96), (3, 3, 3, 3), (16, 16, 32, 64)),
    "two-scale": Architecture((16, 32, 48), (1, 3), (16, 16), (32, 64, 96)),
}


class ContextBranch(nn.Module):
    """Maps centred reflectance at stride 4 and band flags to features at stride 8."""

    def __init__(self, card: ModelCard, widths: tuple[int, ...], output_width: int) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.stem = nn.Conv2d(len(card.inputs), fine, 4, 2, 1, bias=False)
        self.from_flags = nn.Conv2d(len(card.inputs) + 1, fine, 1)
        self.at_8 = nn.Sequential(nn.BatchNorm2d(fine), nn.ReLU())
        self.at_16 = nn.Sequential(
            build_conv_block(fine, middle, stride=2), build_conv_block(middle, middle)
        )
        self.to_32 = build_conv_block(middle, coarse, stride=2)
        self.blocks = nn.ModuleList(build_conv_block(coarse, coarse) for _ in range(3))
        self.to_16 = nn.Conv2d(coarse, middle, 1)
        self.decoder = nn.Sequential(
            build_conv_block(middle, middle), nn.Conv2d(middle, output_width, 1)
        )
        self.skip = nn.Conv2d(fine, output_width, 1)
        # Supervising this branch directly keeps the U-Net from learning to do without it.
        self.head = nn.Sequential(nn.ReLU(), nn.Conv2d(output_width, len(card.classes) - 1, 1))

    def forward(self, centred: torch.Tensor, flags: torch.Tensor) -> torch.Tensor:
        at_8 = self.at_8(_convolve_in_float32(self.stem, centred) + self.from_flags(flags))
        at_16 = self.at_16(at_8)
        at_32 = self.to_32(at_16)
        for block in self.blocks:
            at_32 = at_32 + block(at_32)
        at_16 = self.decoder(at_16 + upsample(self.to_16(at_32), 2).type_as(at_16))
        features: torch.Tensor = self.skip(at_8) + upsample(at_16, 2).type_as(at_8)
        return features


class Network(Segmenter):
    recipe = Recipe(
        cpu=Budget(steps=1800, side=128, crops=10, parts=2, window=1024),
        gpu=Budget(steps=12_000, side=256, crops=32, window=1024),
        schedule=FROM_SCRATCH,
    )

    def __init__(self, card: ModelCard, backbone: Any) -> None:
        super().__init__(card, backbone)
        architecture = ARCHITECTURES[card.architecture]
        encoder_widths = architecture.encoder_widths
        decoder_widths = architecture.decoder_widths
        self.stem, *rest = build_conv_block(len(card.inputs), encoder_widths[0], stride=2)
        self.encoder = nn.ModuleList([nn.Sequential(*rest)])
        for (narrow, wide), kernel in zip(
            pairwise(encoder_widths), architecture.encoder_kernels, strict=True
        ):
            level = build_conv_block(narrow, wide, stride=2), build_conv_block(wide, wide, kernel)
            self.encoder.append(nn.Sequential(*level))
        lower_widths = *decoder_widths[1:], encoder_widths[-1]
        self.to_skips = nn.ModuleList(
            nn.Identity() if below == skip else nn.Conv2d(below, skip, 1)
            for skip, below in zip(encoder_widths[:-1], lower_widths, strict=True)
        )
        self.decoder = nn.ModuleList(
            build_conv_block(encoder_widths[level], width, 3 if level else 1)
            for level, width in enumerate(decoder_widths)
        )
        self.head = nn.Conv2d(decoder_widths[0], len(card.classes) - 1, 1)  # log odds against clear
        conditioned_width = encoder_widths[_CONDITIONED_LEVEL]
        self.context = self.from_flags = None
        if architecture.context_widths:
            self.context = ContextBranch(card, architecture.context_widths, conditioned_width)
        elif card.inputs != card.bands:
            self.from_flags = nn.Conv2d(2, conditioned_width, 1)
        # The cirrus band is dark but for high cloud, so its darkest value stands for "absent" too.
        is_cirrus = torch.tensor([bool(self.context) and x == "cirrus" for x in card.inputs])
        is_cirrus = is_cirrus[:, None, None]
        self.centres: torch.Tensor
        self.gains: torch.Tensor
        centres = torch.where(is_cirrus, _MIN_REFLECTANCE**0.5, _CENTRE)
        self.register_buffer("centres", centres, persistent=False)
        self.register_buffer("gains", torch.where(is_cirrus, _CIRRUS_GAIN, 1.0), persistent=False)

    def get_coarse_layers(self) -> nn.Module:
        """Return those at stride 8 and above."""
        context = [self.context] if self.context else []
        return nn.ModuleList([*self.encoder[2:], *self.decoder[2:], *context])

    def normalise(self, reflectance: torch.Tensor) -> torch.Tensor:
        """Left to `compute_log_odds`, which needs the fill values of optional bands as they are."""
        return reflectance

    def compute_logits(self, image: torch.Tensor) -> torch.Tensor:
        return expand_log_odds(self.compute_log_odds(image), 2)

    def compute_probabilities(self, image: torch.Tensor) -> torch.Tensor:
        """Softmax in simpler operators, since ONNX Runtime's takes as long as the whole network."""
        odds = upsample(self.compute_log_odds(image).clamp(max=MAX_LOG_ODDS), 2).exp()
        clear = 1 / sum(odds.split(1, 1), odds.new_ones(()))
        return torch.cat([clear, odds * clear], 1)

    def compute_loss(
        self, image: torch.Tensor, labels: torch.Tensor, progress: float
    ) -> torch.Tensor:
        return compute_cross_entropy(self.compute_logits(image), labels)

    def compute_context(self, overview: torch.Tensor) -> torch.Tensor:
        """Return the context features at stride 8 of `overview`, the 4x4 means of reflectance."""
        assert self.context
        corner = _get_corner(overview)
        # Half a unit of tolerance, since averaging may round the fill values.
        flags = torch.cat([corner < ABSENT + 0.5, corner[:, -1:] < ABSENT_IN_RGB8 + 0.5], 1).float()
        features: torch.Tensor = self.context(self._centre(overview) * self.gains, flags)
        return features

    def compute_log_odds(
        self, reflectance: torch.Tensor, context: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Return the log odds of the other classes against clear, at stride 2.

        Args:
            reflectance: (N, bands, H, W), with the fill values of absent optional bands.
            context: The result of `compute_context` for those pixels, if it is known.
        """
        if self.context and context is None:
            context = self.compute_context(functional.avg_pool2d(reflectance, 4))
        features = self.encoder[0](_convolve_in_float32(self.stem, self._centre(reflectance)))
        skips = [features]
        for level in range(1, len(self.encoder)):
            downsample, convolve = self.encoder[level].children()
            features = downsample(features)
            if level == _CONDITIONED_LEVEL and context is not None:
                features = features + context
            features = convolve(features)
            if level == _CONDITIONED_LEVEL and self.from_flags:
                corner = _get_corner(reflectance)[:, -1:]
                flags = corner <= ABSENT, corner <= ABSENT_IN_RGB8
                features = features + self.from_flags(torch.cat(flags, 1).float())
            skips.append(features)
        for level in reversed(range(len(self.decoder))):
            # In `u-net`, interpolating a coarser level would let a pixel see past the margin.
            mode = "nearest" if level and not self.context else "bilinear"
            below = functional.interpolate(self.to_skips[level](features), None, 2.0, mode)
            features = self.decoder[level](below.type_as(skips[level]) + skips[level])
        return self.head(features).float().contiguous()  # so few channels are slow as the last axis

    def _centre(self, reflectance: torch.Tensor) -> torch.Tensor:
        """Return the centred square root of `reflectance`, which is 0 in an absent band."""
        # A root lifts faint cloud over dark ground as a logarithm would, in a tenth of the time.
        is_absent = _get_corner(reflectance) < ABSENT + 0.5
        centres = torch.where(is_absent, _MIN_REFLECTANCE**0.5, self.centres)
        features = reflectance.clamp(_MIN_REFLECTANCE, _MAX_REFLECTANCE).sqrt() - centres
        return features.contiguous(memory_format=torch.channels_last)


def expand_log_odds(log_odds: torch.Tensor, factor: int) -> torch.Tensor:
    """Return the logits of all classes from `log_odds` against the first, upsampled by `factor`."""
    return functional.pad(upsample(log_odds.float().contiguous(), factor), (0, 0, 0, 0, 1, 0))


def _get_corner(image: torch.Tensor) -> torch.Tensor:
    return image[:, :, 0, 0][..., None, None]


def _convolve_in_float32(stem: nn.Module, features: torch.Tensor) -> torch.Tensor:
    """Apply `stem`, whose filters subtract nearly equal pixels, which half precision would blur."""
    device_type = features.device.type
    with torch.autocast(device_type, enabled=False):
        features = stem(features)
    if torch.is_autocast_enabled(device_type):
        features = features.to(torch.get_autocast_dtype(device_type))
    return features
