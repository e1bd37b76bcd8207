"""The forward pass and the loss of one micro-batch."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli.errors import CosError
from cos_cli.models.config import Modality
from cos_cli.models.layers import to_channels_first
from cos_cli.models.network import AuxEstimate, EncodedImages, Network
from cos_cli.models.recipe import TrainingConfig
from cos_cli.training.aux_augmentation import corrupt_aux, crop_top_left, sample_bernoulli, simulate_infrared
from cos_cli.training.batches import Batch
from cos_cli.training.losses import (
    PIXEL_DIMS,
    compute_depth_loss,
    compute_false_positive_loss,
    compute_mask_loss,
    compute_translation_loss,
)


class Objective(nn.Module):
    """A module, so that Accelerate and `torch.compile` wrap the network and the loss together."""

    def __init__(self, network: Network, config: TrainingConfig) -> None:
        super().__init__()
        self.network = network
        if unknown_names := set(config.freeze) - {name for name, _ in network.named_modules()}:
            module_names = ", ".join(name for name, _ in network.named_children())
            raise CosError(f"training.freeze names {min(unknown_names)!r}, but the model has {module_names}.")
        self.frozen_modules = [network.get_submodule(name).requires_grad_(False) for name in config.freeze]
        if config.freeze_norms:
            self.frozen_modules += [
                module for module in network.modules() if isinstance(module, nn.BatchNorm2d)
            ]
        # Plain values, because torch.compile cannot trace msgspec structs.
        self.has_segmentor = network.config.segmentor is not None
        self.loss_stride = config.loss_stride
        self.weighted_bce, self.weighted_iou = config.weighted_bce, config.weighted_iou
        self.translation_weight = config.translation_weight
        self.false_positive_weight = config.false_positive_weight
        augmentation = config.augmentation
        self.aux_crop_fraction = augmentation.aux_crop_fraction
        self.corruption_probability = augmentation.aux_corruption_probability
        is_infrared_optional = "infrared" in network.config.supplied_modalities[1:]
        self.simulation_probability = augmentation.simulated_infrared_probability * is_infrared_optional

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.frozen_modules:
            module.eval()
        return self

    def _estimate_with_pairs(self, encoded: EncodedImages, batch: Batch) -> tuple[AuxEstimate, Tensor]:
        """Return CKLer's estimate for `encoded`, and its translation loss on the paired images."""
        with torch.no_grad():
            paired = self.network.encode_image(to_channels_first(batch["paired_images"] / 255))
        tokens, count = encoded.tokens, len(encoded.pixels)
        if tokens is not None and paired.tokens is not None:
            tokens = tokens._replace(patches=torch.cat([tokens.patches, paired.tokens.patches]))
        # One pass over both sets, so that BatchNorm's batch statistics match its running statistics.
        maps, knowledge = self.network.estimate_aux(
            EncodedImages(torch.cat([encoded.pixels, paired.pixels]), tokens)
        )
        assert knowledge is not None
        loss = compute_translation_loss(maps[count:], batch["paired_maps"][:, None])
        return AuxEstimate(maps[:count], knowledge[:count]), loss

    def _add_simulated_infrared(
        self, images: Tensor, masks: Tensor, maps: dict[Modality, Tensor], batch: Batch
    ) -> Tensor:
        """Put simulated maps into `maps` for samples that have a mask and no real map; return the images."""
        is_eligible = batch["has_mask"] & ~batch["has_infrared"] if "infrared" in maps else batch["has_mask"]
        is_selected = is_eligible.view(-1, 1, 1, 1) & sample_bernoulli(masks, self.simulation_probability)
        simulated_images, thermal = simulate_infrared(images, masks)
        maps["infrared"] = torch.where(is_selected, thermal, maps.get("infrared", 0.0))
        return torch.where(is_selected, simulated_images, images)

    def forward(self, batch: Batch) -> Tensor:
        """Return the scalar loss of `batch`."""
        network, primary = self.network, self.network.modalities[0]
        images, masks = to_channels_first(batch["images"] / 255), batch["masks"][:, None] / 255
        maps = {modality: batch[modality][:, None] for modality in network.modalities if modality in batch}
        if not self.has_segmentor:
            compute_loss = compute_depth_loss if network.ckler is None else compute_translation_loss
            return compute_loss(network.estimate(images), maps[primary])

        if self.simulation_probability:
            images = self._add_simulated_infrared(images, masks, maps, batch)
        encoded, knowledge, translation_loss = network.encode_image(images), None, masks.new_zeros(())
        if network.uses_aux and network.estimated_modality not in maps:
            if "paired_images" in batch:
                estimate, translation_loss = self._estimate_with_pairs(encoded, batch)
            else:
                estimate = network.estimate_aux(encoded)
            maps[network.estimated_modality] = network.convert_estimate(images, estimate)
            knowledge = estimate.knowledge
        maps = {modality: crop_top_left(values, self.aux_crop_fraction) for modality, values in maps.items()}
        if self.corruption_probability and primary in maps:
            maps[primary] = corrupt_aux(maps[primary], images, masks, self.corruption_probability)
        output = network.decode_features(encoded, maps, knowledge)

        has_mask = batch["has_mask"]
        is_present = (masks.amax(PIXEL_DIMS) > 0) | ~has_mask
        losses = (
            F.binary_cross_entropy_with_logits(output.presence.float(), is_present.float(), reduction="none")
            + has_mask
            * compute_mask_loss(output, masks, self.loss_stride, self.weighted_bce, self.weighted_iou)
            + self.false_positive_weight * ~is_present * compute_false_positive_loss(output.masks[0])
        )
        return losses.mean() + self.translation_weight * translation_loss
