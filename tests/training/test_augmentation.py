import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from cos_cli.models.recipe import AugmentationConfig
from cos_cli.training.augmentation import TrainingSample, augment_sample, sample_background_region
from cos_cli.training.aux_augmentation import corrupt_aux, simulate_infrared
from cos_cli.training.batches import MicroBatches
from cos_cli.training.data import DataSources, build_dataset_splits, repeat_small_objects
from tests.tiny import make_tiny_preset
from tests.training.synthetic_data import write_dataset

seeds = st.integers(0, 10_000)


@given(seed=seeds, height=st.integers(1, 200), width=st.integers(1, 200))
def test_image_mask_and_maps_share_one_transform(seed, height, width):
    rng = np.random.default_rng(seed)
    mask = np.zeros((height, width), np.uint8)
    mask[height // 5 : height // 2 + 1, width // 2 : 4 * width // 5 + 1] = 255
    sample = TrainingSample(np.dstack([mask] * 3), mask, {"depth": mask / np.float32(255)})
    config = AugmentationConfig(
        min_crop_fraction=0.5,
        rotation_probability=0.5,
        color_probability=0,
        object_crop_probability=0.3,
        background_crop_probability=0.3,
    )
    view = augment_sample(rng, sample, 64, config)
    assert view.image.shape == (64, 64, 3)
    assert np.abs(view.maps["depth"] - view.mask / 255).max() < 0.05
    assert np.abs(view.image[..., 0] / 255 - view.mask / 255).max() < 0.05
    region = sample_background_region(rng, mask)
    assert region is None or not mask[region].any()


@given(seed=seeds)
def test_corrupted_maps_stay_in_the_unit_range(seed):
    torch.manual_seed(seed)
    maps, images = torch.rand(3, 1, 32, 32), torch.rand(3, 3, 32, 32)
    corrupted = corrupt_aux(maps, images, maps.round(), probability=1)
    assert corrupted.min() == 0 and corrupted.max() == 1 and not corrupted.equal(maps)
    assert corrupt_aux(maps, images, maps.round(), probability=0).equal(maps)


def test_simulation_darkens_an_image_only_if_its_map_shows_the_object():
    torch.manual_seed(0)
    images, masks = torch.full((200, 3, 32, 32), 0.6), torch.zeros(200, 1, 32, 32)
    masks[..., 8:24, 8:24] = 1
    simulated_images, thermal = simulate_infrared(images, masks)
    is_dark = simulated_images.mean((1, 2, 3)) < 0.3
    contrast = (thermal * masks).sum((1, 2, 3)) / 256 - (thermal * (1 - masks)).sum((1, 2, 3)) / 768
    assert 0.2 < is_dark.float().mean() < 0.45
    assert contrast[is_dark].min() > 0.1
    assert (contrast.abs() < 0.1).float().mean() > 0.1


def test_mosaics_keep_masks_aligned_and_unmasked_images_are_flagged(tmp_path):
    augmentation = {"mosaic": 1.0, "present": 0.3, "colour": 0.0}
    preset = make_tiny_preset("multicos", tmp_path, {"training": {"augmentation": augmentation}})
    dataset = write_dataset(tmp_path / "data", 8, visible_in_rgb=True)
    present = write_dataset(tmp_path / "present", 2, seed=1)
    splits = build_dataset_splits(preset, DataSources([dataset], present=[present]))
    batches = [MicroBatches(splits, preset.training)[index] for index in range(6)]
    images, masks, has_mask = (
        torch.cat([batch[key] for batch in batches]) for key in ("images", "masks", "has_mask")
    )
    assert 0 < has_mask.sum() < len(has_mask)
    assert not masks[~has_mask].any()
    assert images[masks == 255].min() >= 120 and images[has_mask][masks[has_mask] == 0].max() < 135

    small, large = splits.train[:2]
    repeated = repeat_small_objects(splits, {small.image: 0.01, large.image: 0.2}, 3).train
    assert (repeated.count(small), repeated.count(large)) == (3, 1)
