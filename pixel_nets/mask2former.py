"""The Mask2Former head and its matching loss, from `transformers`, without its own backbone."""

import torch
from torch import nn
from torch.nn import functional
from transformers import Mask2FormerConfig, Mask2FormerPreTrainedModel
from transformers.models.mask2former import modeling_mask2former as modeling

from cloudtag.pixel_nets.layers import upsample
from cloudtag.pixel_nets.losses import encode_one_hot

_STRIDE = 4
_PIXELS_PER_POINT = 21  # Mask2Former's 12,544 points in 512 x 512
_EMPTY_LOGIT = -30.0


class Mask2FormerHead(Mask2FormerPreTrainedModel):
    """Reads four maps of `width` channels, at strides 4, 8, 16 and 32 of a `size` px square."""

    def __init__(self, width: int, classes: int, size: int) -> None:
        config = Mask2FormerConfig(train_num_points=size**2 // _PIXELS_PER_POINT)
        config.num_labels = classes
        super().__init__(config)
        self._classes = classes
        self._weights = {
            "loss_cross_entropy": config.class_weight,
            "loss_mask": config.mask_weight,
            "loss_dice": config.dice_weight,
        }
        self.pixel_decoder = modeling.Mask2FormerPixelDecoder(config, [width] * 4)
        self.query_decoder = modeling.Mask2FormerTransformerModule(config.feature_size, config)
        self.classifier = nn.Linear(config.hidden_dim, classes + 1)
        self.criterion = modeling.Mask2FormerLoss(config, self._weights)
        self.post_init()

    def _decode_queries(
        self, pyramid: list[torch.Tensor]
    ) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Return the queries' mask logits and class logits after each layer of the decoder."""
        pixels = self.pixel_decoder(pyramid)
        queries = self.query_decoder(pixels.multi_scale_features, pixels.mask_features)
        layers = zip(queries.masks_queries_logits, queries.intermediate_hidden_states, strict=True)
        return [(masks, self.classifier(states.transpose(0, 1))) for masks, states in layers]

    def forward(self, pyramid: list[torch.Tensor]) -> torch.Tensor:
        """Return (N, classes, H, W) class scores, which need not sum to 1."""
        masks, classes = self._decode_queries(pyramid)[-1]
        masks = upsample(masks, _STRIDE).sigmoid()
        scores = classes.softmax(-1)[..., :-1].transpose(1, 2) @ masks.flatten(2)
        return scores.unflatten(2, masks.shape[2:])

    def compute_loss(self, pyramid: list[torch.Tensor], labels: torch.Tensor) -> torch.Tensor:
        """Return the matching loss against targets at stride 4, summed over decoder layers.

        Args:
            pyramid: The four feature maps.
            labels: (N, H, W) class indices.
        """
        fractions = functional.avg_pool2d(encode_one_hot(labels, self._classes), _STRIDE)
        labelled = fractions.sum(1, keepdim=True)
        fractions /= labelled.clamp(min=1e-6)
        present = [image.flatten(1).any(1).nonzero()[:, 0] for image in fractions]
        targets = [image[classes] for image, classes in zip(fractions, present, strict=True)]
        terms = []
        for masks, classes in self._decode_queries(pyramid):
            # The library's loss has no ignore index, but is 0 where mask and target are both empty.
            masks = masks.float().masked_fill(labelled == 0, _EMPTY_LOGIT)
            with torch.autocast(masks.device.type, enabled=False):  # its sums overflow float16
                losses = self.criterion(masks, classes.float(), targets, present)
            terms += [weight * losses[name] for name, weight in self._weights.items()]
        return torch.stack(terms).sum()
