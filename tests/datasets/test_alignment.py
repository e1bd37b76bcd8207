import numpy as np
import pytest

from cos_cli.datasets.checking import check_dataset
from cos_cli.datasets.preparing import prepare_dataset
from tests.datasets.builders import (
    make_box_mask,
    make_image,
    read_pixels,
    write_image,
)


@pytest.mark.parametrize(
    ("mask_size", "is_valid"), [((138, 136), True), ((140, 135), True), ((140, 120), False)]
)
def test_mask_is_resized_only_within_the_aspect_ratio_tolerance(source, output, mask_size, is_valid):
    write_image(source / "images/a.jpg", make_image(0, (150, 150)))
    write_image(source / "masks/a.png", make_box_mask(mask_size))
    assert (prepare_dataset(source, output).failed == {}) == is_valid
    if is_valid:
        assert np.mean(read_pixels(output / "masks/a.png") == make_box_mask((150, 150))) > 0.99


def test_nearly_square_mask_with_swapped_axes_follows_exif(source, output):
    write_image(source / "images/a.jpg", make_image(0, (150, 147)), orientation=6)
    write_image(source / "masks/a.png", make_box_mask((150, 147)))
    prepare_dataset(source, output)
    assert np.array_equal(read_pixels(output / "masks/a.png"), np.rot90(make_box_mask((150, 147)), -1))


@pytest.mark.parametrize("has_visible_object", [True, False])
def test_mask_of_uncertain_orientation_is_reported_and_rotated_on_request(source, output, has_visible_object):
    write_image(source / "images/0.jpg", make_box_mask() * np.uint8(has_visible_object), orientation=3)
    write_image(source / "masks/0.png", make_box_mask())
    for _ in range(2):  # The warning persists across reruns.
        assert "--unturned-masks" in prepare_dataset(source, output).samples[0].doubt
    assert np.array_equal(read_pixels(output / "masks/0.png"), make_box_mask())
    assert prepare_dataset(source, output, unturned_masks=True).samples[0].doubt is None
    assert np.array_equal(read_pixels(output / "masks/0.png"), np.rot90(make_box_mask(), 2))
    assert "rotation_mismatch" in [problem.kind for problem in check_dataset(source).problems]
    assert "rotation_mismatch" not in [problem.kind for problem in check_dataset(output).problems]
