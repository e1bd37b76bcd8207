import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from cos_cli.errors import CosError
from cos_cli.images.rle import decode_rle, encode_rle


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40)))
def test_codec_matches_pycocotools(mask):
    expected = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    assert encode_rle(mask) == expected
    assert np.array_equal(decode_rle(expected, mask.shape), mask)
    padded = np.pad(mask, ((3, 0), (5, 2)))
    assert encode_rle(mask, padded.shape, origin=(5, 3)) == encode_rle(padded)


@pytest.mark.parametrize(("counts", "message"), [([1, 2], "add up to 3"), ([5, -1], "negative value -1")])
def test_invalid_run_lengths_are_rejected(counts, message):
    with pytest.raises(CosError, match=message):
        decode_rle(counts, (2, 2))
