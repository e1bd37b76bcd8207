import pytest

from tests.evaluation.samples import make_mask, make_prediction, write_images


@pytest.fixture
def prediction_directory(tmp_path):
    return write_images(tmp_path / "Net", make_prediction)


@pytest.fixture
def mask_directory(tmp_path):
    return write_images(tmp_path / "CAMO" / "masks", make_mask)
