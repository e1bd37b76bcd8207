from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cos_cli.datasets.annotations.path_resolution import ImageResolver
from cos_cli.datasets.annotations.types import parse_split_name

ROOT = Path("/dataset")


def resolve_paths(declared_paths, images, annotation_file="labels.json"):
    """Return the relative image path for each of `declared_paths`, or None where resolution fails."""
    path = ROOT / annotation_file
    resolver = ImageResolver(ROOT, [ROOT / image for image in images], [path])
    resolution = resolver.resolve_paths(declared_paths, path.parent, parse_split_name(path.stem))
    assert resolution.images.keys() ^ resolution.failures.keys() == set(declared_paths)
    relative_paths = {text: image.relative_to(ROOT).as_posix() for text, image in resolution.images.items()}
    return [relative_paths.get(text) for text in declared_paths]


@pytest.mark.parametrize(
    ("declared_path", "images", "expected"),
    [
        ("1.jpg", ["preview.png", "images/1.jpg"], "images/1.jpg"),
        ("pond/1.jpg", ["images/pond/1.jpg", "images/ridge/1.jpg"], "images/pond/1.jpg"),
        ("D:\\field\\pond\\1.jpg", ["data/pond/1.jpg", "data/ridge/1.jpg"], "data/pond/1.jpg"),
        ("upload/3/1.jpg", ["images/1.jpg"], "images/1.jpg"),
        ("https://example.org/pond/a%20b.jpg?signature=x/y.png", ["pond/a b.jpg"], "pond/a b.jpg"),
        ("s3://bucket/1.jpg", ["images/1.jpg"], "images/1.jpg"),
        ("/data/local-files/?d=pond%2F1.jpg", ["pond/1.jpg", "ridge/1.jpg"], "pond/1.jpg"),
        ("pond/1.jpg", ["ridge/1.jpg"], None),
        ("pond/1.jpg", ["pond/2.jpg", "1.jpg"], None),
        ("pond/DCIM/1.jpg", ["ridge/DCIM/1.jpg"], None),
        ("D:\\pond\\1.jpg", ["pond/2.jpg", "ridge/1.jpg"], None),
        ("1.jpg", ["pond/1.jpg", "ridge/1.jpg"], None),
    ],
)
def test_path_resolves_only_on_unambiguous_evidence(declared_path, images, expected):
    assert resolve_paths([declared_path], images) == [expected]


@pytest.mark.parametrize("annotation_file", ["annotations/instances_val.json", "val/labels.json"])
def test_image_of_another_split_is_not_substituted(annotation_file):
    images = ["train/1.jpg", "val/2.jpg"]
    assert resolve_paths(["1.jpg", "2.jpg"], images, annotation_file) == [None, "val/2.jpg"]
    assert resolve_paths(["1.jpg"], images[:1], annotation_file) == [None]


def test_flattened_directory_resolves_only_unique_names():
    declared_paths = ["pond/DCIM/1.jpg", "ridge/DCIM/1.jpg", "pond/DCIM/2.jpg"]
    assert resolve_paths(declared_paths, ["images/1.jpg", "images/2.jpg"]) == [None, None, "images/2.jpg"]


relative_paths = st.sets(st.sampled_from([f"{site}/{index}.jpg" for site in "abc" for index in range(3)]))


@given(relative_paths, relative_paths, st.sampled_from(["", "images/"]))
def test_relative_path_resolves_to_itself_or_fails(declared_paths, images, prefix):
    declared_paths = sorted(declared_paths)
    expected = [prefix + path if path in images else None for path in declared_paths]
    assert resolve_paths(declared_paths, [prefix + image for image in sorted(images)]) == expected
