import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from cos_cli.files.discovery import find_images
from cos_cli.images.decoding import ImageError, open_image, read_capture_time
from cos_cli.images.masks import read_mask
from cos_cli.images.reading import read_grayscale, read_image, read_image_size
from tests.images.utilities import encode_image, make_exif, make_pixels, write_file

PIXELS = make_pixels()
RAMP = np.tile(np.arange(256), (40, 1))


def compute_max_error(path, expected):
    return np.abs(read_image(path).pixels.astype(int) - expected).max()


def append_png_chunk(content, chunk_type, payload):
    checksum = struct.pack(">I", zlib.crc32(chunk_type + payload))
    return content[:-12] + struct.pack(">I", len(payload)) + chunk_type + payload + checksum + content[-12:]


def test_paths_pillow_images_and_arrays_decode_identically(tmp_path):
    pixels = make_pixels((403, 301))
    expected = read_image(write_file(tmp_path / "a.png", encode_image(pixels, "PNG")), 70)
    assert (expected.size, expected.pixels.shape) == ((403, 301), (76, 101, 3))
    arrays = [
        pixels,
        pixels / 255,
        pixels * np.uint16(257),
        pixels.astype(int),
        np.dstack([pixels, pixels[..., 0]]),
    ]
    for source in (Image.fromarray(pixels), *arrays):
        assert np.array_equal(read_image(source, 70).pixels, expected.pixels)
    with pytest.raises(ImageError, match="shape"):
        read_image(pixels.transpose(2, 0, 1))


@pytest.mark.parametrize("size", [(640, 480), (643, 485), (646, 482)])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_scaled_jpeg_decoding_matches_downscaling(tmp_path, size, orientation):
    content = encode_image(make_pixels(size), "JPEG", exif=make_exif(orientation), quality=95, subsampling=0)
    path = write_file(tmp_path / "a.jpg", content)
    full_image = read_image(path)
    assert full_image.size == read_image_size(path) == (size[::-1] if orientation == 6 else size)
    for min_decode_size in (50, 100, 200):
        pixels = read_image(path, min_decode_size).pixels
        assert min_decode_size <= min(pixels.shape[:2]) <= 2 * min_decode_size
        assert np.abs(pixels.astype(int) - read_image(full_image.pixels, min_decode_size).pixels).mean() < 1


def test_pillow_image_argument_is_not_modified(tmp_path):
    with Image.open(write_file(tmp_path / "a.jpg", encode_image(make_pixels((640, 480)), "JPEG"))) as image:
        assert read_image(image, 50).pixels.shape == (60, 80, 3) and image.size == (640, 480)


def test_grayscale_retains_its_bit_depth(tmp_path):
    values = np.arange(600, dtype=np.uint16).reshape(20, 30)
    arrays = {"gray.png": values, "color.png": np.dstack([values] * 3), "double.tif": values.astype(float)}
    for name, array in arrays.items():
        cv2.imwrite(tmp_path / name, array)
        assert np.array_equal(read_grayscale(tmp_path / name), values)


@pytest.mark.parametrize("bit_count", [10, 12, 14, 16])
def test_color_is_scaled_by_the_sensor_bit_depth(tmp_path, bit_count):
    bgr = np.rint(PIXELS[..., ::-1] / 255 * (2**bit_count - 1)).astype(np.uint16)
    cv2.imwrite(tmp_path / "a.tif", bgr)
    cv2.imwrite(tmp_path / "a.png", cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA))
    assert compute_max_error(tmp_path / "a.tif", PIXELS) == compute_max_error(tmp_path / "a.png", PIXELS) == 0
    assert np.array_equal(read_grayscale(tmp_path / "a.png"), read_grayscale(tmp_path / "a.tif"))


@pytest.mark.parametrize("orientation", [1, 6])
def test_avif_is_discovered_and_oriented(tmp_path, orientation):
    path = write_file(
        tmp_path / "a.avif", encode_image(PIXELS, "AVIF", exif=make_exif(orientation), quality=95)
    )
    expected = np.rot90(PIXELS, -1) if orientation == 6 else PIXELS
    assert find_images(tmp_path).images == [path] and read_image_size(path) == expected.shape[1::-1]
    assert np.abs(read_image(path).pixels.astype(int) - expected).mean() < 4


def test_png_with_large_metadata_is_read(tmp_path):
    metadata = PngInfo()
    metadata.add_itxt("XML:com.adobe.xmp", "a" * 3_000_000, zip=True)
    assert (
        compute_max_error(
            write_file(tmp_path / "a.png", encode_image(PIXELS, "PNG", pnginfo=metadata)), PIXELS
        )
        == 0
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_trailing_png_exif_orients_image_and_mask_equally(tmp_path, orientation):
    levels = np.zeros((20, 30), np.uint8)
    levels[2:8, 3:12] = 255
    for pixels in (levels, np.dstack([levels] * 3), np.dstack([levels * np.uint16(257)] * 3)):
        content = cv2.imencode(".png", pixels)[1].tobytes()
        path = write_file(
            tmp_path / "a.png", append_png_chunk(content, b"eXIf", make_exif(orientation).tobytes()[6:])
        )
        expected = np.array(ImageOps.exif_transpose(Image.open(path)).convert("L"))
        assert read_image_size(path) == read_image(path).size == expected.shape[::-1]
        assert np.array_equal(read_image(path).pixels[..., 0], expected)
        assert np.array_equal(read_mask(path), expected > 0)


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0], PIXELS * np.uint16(257)])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_truncated_file_is_rejected(tmp_path, pixels, suffix):
    content = cv2.imencode(suffix, pixels)[1].tobytes()
    with pytest.raises(ImageError, match="damaged image"):
        read_image(write_file(tmp_path / "a", content[: len(content) // 2]))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint16", "int32", "uint32", "int64"])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw", "byteorder": ">"}, {"bigtiff": True, "tile": (32, 32)}]
)
def test_tiff_sample_formats(tmp_path, dtype, options):
    values = (PIXELS / 255 if dtype.startswith("float") else PIXELS * np.uint16(257)).astype(dtype)
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, values, photometric="rgb", **options)
    assert compute_max_error(path, PIXELS) == 0 and read_image_size(path) == (160, 120)
    tifffile.imwrite(path, values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options)
    assert compute_max_error(path, PIXELS) == 0
    tifffile.imwrite(path, values[..., 0], **options)
    assert compute_max_error(path, PIXELS[..., :1]) == 0


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_tiff_orientation_capture_time_and_min_is_white(tmp_path, scale):
    path, levels = tmp_path / "a.tif", PIXELS[..., 0]
    tags = {"extratags": [(274, "H", 1, 6)], "datetime": "2024:05:06 07:08:09"}
    tifffile.imwrite(path, ~levels * scale, photometric="miniswhite", **tags)
    assert (
        read_image_size(path) == (120, 160) and compute_max_error(path, np.rot90(levels, -1)[..., None]) == 0
    )
    with open_image(path) as image:
        assert read_capture_time(image) == "2024-05-06T07:08:09"


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize("subfile_type", [0, 1])
def test_tiff_previews_are_skipped(tmp_path, scale, subfile_type):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(PIXELS[::8, ::8], subfiletype=subfile_type)
        writer.write(PIXELS * scale)
        writer.write(PIXELS[::2, ::2] * scale, subfiletype=subfile_type)
    assert compute_max_error(tmp_path / "a.tif", PIXELS) == 0


@pytest.mark.parametrize(("image_format", "unit"), [("TIFF", "pages"), ("WEBP", "frames"), ("PNG", "frames")])
def test_file_with_several_images_is_rejected(tmp_path, image_format, unit):
    content = encode_image(PIXELS, image_format, save_all=True, append_images=[Image.fromarray(~PIXELS)])
    with pytest.raises(ImageError, match=f"has 2 {unit}"):
        read_image(write_file(tmp_path / "a", content))


@pytest.mark.parametrize(
    "values",
    [(29000 + 4 * RAMP).astype(np.uint16), (7000 + RAMP).astype(np.uint16), 280 + RAMP / 10, RAMP / 10 - 15],
    ids=["centikelvin", "14-bit counts", "kelvin", "celsius"],
)
def test_narrow_range_thermal_image_is_normalized(tmp_path, values):
    values = values + values.dtype.type(0.01)  # Zero denotes no-data.
    tifffile.imwrite(tmp_path / "a.tif", values)
    assert compute_max_error(tmp_path / "a.tif", RAMP[..., None]) == 0


def test_defective_pixels_do_not_affect_the_thermal_range():
    values = (29000 + RAMP).astype(np.uint16)
    values[0, :3] = 0, 65535, 60000
    assert np.array_equal(read_image(values).pixels[1:, :, 0], RAMP[1:])


@pytest.mark.parametrize(("nodata", "tag"), [(np.nan, None), (-9999, None), (-3.4e38, None), (5000, "5000")])
def test_nodata_pixels_are_black_and_excluded_from_the_range(tmp_path, nodata, tag):
    values, path = np.float32(RAMP / 255), tmp_path / "a.tif"
    values[:10] = nodata
    tifffile.imwrite(path, values, extratags=[(42113, "s", 0, tag)] if tag else [])
    is_nodata = np.indices(RAMP.shape)[0] < 10
    assert compute_max_error(path, np.where(is_nodata, 0, RAMP)[..., None]) == 0
    assert np.array_equal(np.isnan(read_grayscale(path)), is_nodata)


@pytest.mark.parametrize(
    "options", [{"compression": "webp"}, {"photometric": "minisblack", "planarconfig": "contig"}]
)
def test_8_bit_tiff_types_of_gis_software(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    assert compute_max_error(tmp_path / "a.tif", PIXELS) == 0


def test_multispectral_tiff_is_rejected_with_its_shape(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.ones((8, 9, 5), np.uint16), photometric="minisblack", planarconfig="contig"
    )
    with pytest.raises(ImageError, match=r"\(8, 9, 5\)"):
        read_image(tmp_path / "a.tif")
