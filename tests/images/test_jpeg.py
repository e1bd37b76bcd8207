import io

import numpy as np
import pytest
from PIL import Image

from cos_cli.images.decoding import ImageError
from cos_cli.images.reading import read_image
from tests.images.utilities import encode_image, make_pixels, write_file

START_OF_SCAN, END_MARKER = b"\xff\xda", b"\xff\xd9"
PIXELS = (make_pixels((400, 300)) * 0.8 + np.random.default_rng(0).uniform(0, 50, (300, 400, 3))).astype(
    np.uint8
)
ENCODINGS = {
    "baseline": {},
    "optimized": {"optimize": True},
    "restart markers": {"restart_marker_rows": 1},
    "progressive": {"progressive": True},
    "thumbnail": {"comment": encode_image(make_pixels((16, 16)), "JPEG")},
}


def assert_matches_pillow(path, original_content):
    assert np.array_equal(read_image(path).pixels, Image.open(io.BytesIO(original_content)).convert("RGB"))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("fraction", [0.25, 0.6, 0.95])
def test_lost_tail_is_rejected(tmp_path, encoding, fraction):
    content = encode_image(PIXELS, "JPEG", **ENCODINGS[encoding])
    length = content.rindex(START_OF_SCAN) if encoding == "progressive" else len(content)
    prefix = content[: int(length * fraction)]
    for filler in (b"", b"\0", b"\xff"):
        for end_marker in (b"", END_MARKER):
            damaged = prefix + filler * (len(content) - len(prefix)) + end_marker
            for min_decode_size in (None, 30):
                with pytest.raises(ImageError, match=r"a\.jpg: damaged image"):
                    read_image(write_file(tmp_path / "a.jpg", damaged), min_decode_size)


def test_truncation_in_the_last_progressive_scan_loses_only_the_lowest_bit(tmp_path):
    content = encode_image(PIXELS, "JPEG", progressive=True)
    path = write_file(tmp_path / "a.jpg", content[: content.rindex(START_OF_SCAN) + 100] + END_MARKER)
    block_means = read_image(read_image(path).pixels, 37).pixels.astype(int)
    assert np.abs(block_means - read_image(Image.open(io.BytesIO(content)), 37).pixels).mean() < 0.5


def test_zero_filled_progressive_scan_is_rejected(tmp_path):
    content = bytearray(encode_image(PIXELS, "JPEG", progressive=True))
    start = content.index(START_OF_SCAN, content.index(START_OF_SCAN) + 1) + 100
    content[start : start + 512] = bytes(512)
    with pytest.raises(ImageError, match="zero-filled in scan 2"):
        read_image(write_file(tmp_path / "a.jpg", content))


@pytest.mark.parametrize("encoding", ["baseline", "optimized", "restart markers"])
@pytest.mark.parametrize("quality", [50, 75, 95])
def test_zero_filled_sectors_are_rejected(tmp_path, encoding, quality):
    content = bytearray(encode_image(PIXELS, "JPEG", quality=quality, **ENCODINGS[encoding]))
    content[4096:8192] = bytes(4096)
    with pytest.raises(ImageError, match="damaged image"):
        read_image(write_file(tmp_path / "a.jpg", content))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_complete_data_is_accepted_with_padding_or_trailer(tmp_path, encoding):
    content = encode_image(PIXELS, "JPEG", **ENCODINGS[encoding])
    for ending in (END_MARKER, END_MARKER + bytes(5000), bytes(5000) + END_MARKER, b"abc\xff" + END_MARKER):
        assert_matches_pillow(write_file(tmp_path / "a.jpg", content[:-2] + ending), content)
    assert_matches_pillow(write_file(tmp_path / "a.jpg", content + content[:3000]), content)


def test_complete_data_is_accepted_without_end_marker(tmp_path):
    content = encode_image(PIXELS, "JPEG")
    assert_matches_pillow(write_file(tmp_path / "a.jpg", content[:-2]), content)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("first_row", [0, 200, 560])
def test_uniform_regions_that_encode_as_zeros_are_accepted(tmp_path, progressive, first_row):
    pixels = np.zeros((600, 800, 3), np.uint8)
    pixels[first_row : first_row + 40, :40] = PIXELS[:40, :40]
    content = encode_image(pixels, "JPEG", optimize=True, progressive=progressive)
    assert bytes(256) in content
    assert_matches_pillow(write_file(tmp_path / "a.jpg", content), content)


@pytest.mark.parametrize(("mode", "image_format"), [("L", "JPEG"), ("CMYK", "JPEG"), ("RGB", "MPO")])
def test_other_jpeg_types_match_pillow(tmp_path, mode, image_format):
    image, path = Image.fromarray(PIXELS).convert(mode), tmp_path / "a.jpg"
    options = {"save_all": True, "append_images": [image.reduce(4)]} if image_format == "MPO" else {}
    image.save(path, image_format, **options)
    assert_matches_pillow(path, path.read_bytes())
