import io

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from cos_cli.images.encoding import encode_jpeg, encode_npy, encode_png, read_metadata
from tests.images.utilities import encode_image, make_pixels, write_file


@given(
    arrays(st.sampled_from([np.uint8, np.uint16]), array_shapes(min_dims=2, max_dims=2, max_side=140))
    | arrays(np.uint8, st.tuples(st.integers(1, 70), st.integers(1, 9), st.sampled_from([3, 4])))
)
def test_pillow_decodes_encoded_png(array):
    image = Image.open(io.BytesIO(encode_png(array, {"Model": "雪"})))
    assert np.array_equal(image, array) and image.text == {"Model": "雪"}


def test_png_bytes_do_not_depend_on_the_compressor_address():
    y, x = np.ogrid[:150, :200]
    mask = (255 / (1 + np.exp((np.hypot(x - 70, y - 75) - 25) / 2))).astype(np.uint8)
    contents, allocations = set(), []
    for index in range(12_000):
        # Occupies the memory of the previous compressor, so that the next has a different address.
        allocations.append(np.empty(82_000 + 16 * (index % 7), np.uint8))
        contents.add(encode_png(mask))
    assert len(contents) == 1


def test_metadata_round_trip(tmp_path):
    metadata, path, pixels = {"Software": "cos depth", "Model": "雪"}, tmp_path / "file", make_pixels()
    image = Image.fromarray(pixels)
    for content in (encode_png(pixels, metadata), encode_jpeg(image, metadata), encode_npy(pixels, metadata)):
        assert read_metadata(write_file(path, content)) == metadata
    assert np.array_equal(np.load(path), pixels)


def test_other_files_have_no_metadata(tmp_path):
    path = write_file(tmp_path / "a.jpg", encode_image(make_pixels(), "JPEG", comment="17"))
    assert read_metadata(path) == read_metadata(tmp_path / "missing") == {}
