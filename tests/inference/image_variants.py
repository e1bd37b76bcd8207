"""One image saved in many formats, modes, orientations and file names."""

from typing import NamedTuple

import cv2
import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from tests.inference.utilities import make_camera_exif, make_image, read_pixels, read_results_csv, save_image

UNUSUAL_NAMES = [
    "雪豹.png",
    "ثعلب.png",
    "a b [1] (2).png",
    "100%s%20.png",
    "=1+1.png",
    "-x.png",
    'a,"b".png',
    "x.y.png",
]
# The `Image.Transpose` value that each EXIF orientation reverses.
TRANSPOSE_BY_ORIENTATION = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


class Variant(NamedTuple):
    reference_name: str = "reference.png"  # the 8-bit RGB PNG of the same image
    is_lossless: bool = True


def write_variants(directory):
    """Write the variants to `directory`, and return them by file name."""
    rgb_image, variants = make_image((1030, 773)), {}

    def add_variant(name, image=rgb_image, reference_name="reference.png", is_lossless=True, **options):
        save_image(image, directory / name, **options)
        variants[name] = Variant(reference_name, is_lossless)

    for name in ["reference.png", "tiff.TIFF", "bmp.bmp", "first/second/nested.png", *UNUSUAL_NAMES]:
        add_variant(name, compress_level=1)
    add_variant("webp.webp", lossless=True, method=0)
    add_variant("png content.jpg", format="PNG")
    add_variant("alpha.png", rgb_image.convert("RGBA"))
    add_variant("cmyk.tif", rgb_image.convert("CMYK"))
    jpeg_options = {"is_lossless": False, "quality": 95}
    add_variant("UPPER.JPG", **jpeg_options)
    add_variant("progressive.jpeg", progressive=True, **jpeg_options)
    add_variant("cmyk jpeg.jpg", rgb_image.convert("CMYK"), **jpeg_options)
    for orientation, transpose in TRANSPOSE_BY_ORIENTATION.items():
        stored_image = rgb_image.transpose(Image.Transpose(transpose))
        add_variant(
            f"orientation{orientation}.jpg", stored_image, exif=make_camera_exif(orientation), **jpeg_options
        )
    rotated_image, exif = rgb_image.transpose(Image.Transpose.ROTATE_90), make_camera_exif(6)
    add_variant("rotated png.png", rotated_image, exif=exif)
    add_variant("rotated tiff.tif", rotated_image, exif=exif)
    pillow_heif.register_heif_opener()
    heif_options = {"quality": 90, "exif": exif, "enc_params": {"preset": "ultrafast"}}
    add_variant("phone.HEIC", rotated_image, is_lossless=False, **heif_options)
    gray_image = ImageOps.autocontrast(rgb_image.convert("L"))  # A narrow 16-bit range would be rescaled.
    for name, image in {"palette": rgb_image.quantize(64), "gray": gray_image}.items():
        save_image(image.convert("RGB"), directory / f"{name} reference.png")
        add_variant(f"{name}.png", image, f"{name} reference.png")
    add_variant("gray16.tif", Image.fromarray(np.asarray(gray_image) * np.uint16(257)), "gray reference.png")
    cv2.imwrite(str(directory / "rgb16.png"), np.asarray(rgb_image)[..., ::-1] * np.uint16(257))
    (directory / "symlink.png").symlink_to("reference.png")
    return variants | {"rgb16.png": Variant(), "symlink.png": Variant()}


def assert_masks_match_references(variants, directory, lossy_tolerance):
    rows = read_results_csv(directory)
    masks = {name.removeprefix("./"): read_pixels(directory / row["mask"]) for name, row in rows.items()}
    assert masks["reference.png"].shape == (773, 1030)
    assert masks["reference.png"].std() > 1
    for name, variant in variants.items():
        assert masks[name].dtype == np.uint8
        mean_error = np.abs(masks[name].astype(int) - masks[variant.reference_name]).mean()
        assert mean_error <= (0.02 if variant.is_lossless else lossy_tolerance), name
