import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from benchmarks.duplicates import EDITS
from cos_cli.datasets.checking import check_dataset
from cos_cli.datasets.duplicates import search
from cos_cli.datasets.duplicates.features import MIN_DECODE_SIZE, extract_features
from cos_cli.datasets.duplicates.search import UnionFind, find_duplicates
from cos_cli.datasets.duplicates.verification import compare_keypoints
from cos_cli.images.reading import read_image
from tests.datasets.builders import make_image

SIZE = (400, 300)


def extract_all_features(images):
    return [extract_features(read_image(image, MIN_DECODE_SIZE)) for image in images]


def find_pairs(images, dataset_ids=None, first_reference_id=None):
    return {
        (match.first, match.second)
        for match in find_duplicates(extract_all_features(images), dataset_ids, first_reference_id)
    }


def apply_edits(originals):
    edits = list(EDITS.values())
    return [edits[index % len(edits)](image) for index, image in enumerate(originals)]


def test_edited_copies_are_found_without_false_positives():
    originals = [make_image(seed, SIZE) for seed in range(3 * len(EDITS))]
    count = len(originals)
    assert find_pairs(originals + apply_edits(originals)) == {
        (index, index + count) for index in range(count)
    }


def test_similarity_describes_the_difference():
    image = make_image(0, SIZE)
    original, same, mirrored, cropped = extract_all_features(
        [image, image.copy(), ImageOps.mirror(image), image.crop((100, 60, 360, 270))]
    )
    assert compare_keypoints(original, same).format_description() == "identical"
    assert compare_keypoints(original, mirrored).format_description() == "same picture, mirrored"
    similarity = compare_keypoints(original, cropped)
    assert similarity.format_description() == "cropped or shifted"
    assert np.allclose(similarity.corners[0], [(0.25, 0.2), (0.9, 0.2), (0.9, 0.9), (0.25, 0.9)], atol=0.01)


def test_common_timestamps_and_logos_are_not_duplicates():
    images = [make_image(seed, SIZE).copy() for seed in range(8)]
    for image in images:
        context = ImageDraw.Draw(image)
        for top in (0, 266):
            context.rectangle((0, top, 400, top + 34), "black")
            context.text((4, top + 4), "TRAILCAM 07  21C  2024-05-17 06:41", "white", font_size=22)
        image.paste(make_image(99, (70, 70)), (320, 190))
    assert find_pairs(images) == set()


def test_images_without_keypoints_are_matched_by_thumbnail():
    generator = np.random.default_rng(0)
    smooth_images = [
        Image.fromarray(generator.integers(0, 255, (3, 4, 3), np.uint8)).resize(
            SIZE, Image.Resampling.BICUBIC
        )
        for _ in range(8)
    ]
    copies = [ImageOps.mirror(smooth_images[0]), ImageOps.scale(smooth_images[1], 0.5)]
    assert find_pairs(smooth_images + copies) == {(0, 8), (1, 9)}


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (900, 2), (64, 64)])
def test_constant_images_match_only_identical_images(size):
    assert find_pairs([Image.new("RGB", size, color) for color in ("red", "gray", "red")]) == {(0, 2)}


def test_burst_is_grouped_in_linear_time_and_does_not_conceal_a_leak(monkeypatch):
    background = make_image(1, (460, 340))
    burst = [background.crop((step, step % 7, step + 400, step % 7 + 300)) for step in range(40)]
    features = extract_all_features([*burst, EDITS["all at once"](background), make_image(2, SIZE)])
    calls = []
    monkeypatch.setattr(
        search, "compare_keypoints", lambda *pair: calls.append(pair) or compare_keypoints(*pair)
    )
    matches = find_duplicates(features, [0] * 40 + [1, 1], first_reference_id=1)
    assert {match.first for match in matches if match.second == 40} == set(range(40))
    assert sorted(map(len, UnionFind(42, matches).list_sets())) == [1, 41]
    assert len(calls) < 3 * len(features)


def test_references_are_not_compared_with_each_other():
    assert find_pairs(
        [make_image(0), make_image(1), make_image(1), make_image(0)], [0, 1, 2, 2], first_reference_id=1
    ) == {(0, 3)}


def test_edited_copies_of_real_images_are_found(data):
    originals = [Image.open(path).convert("RGB") for path in sorted((data / "val/images").iterdir())]
    count = len(originals)
    pairs = find_pairs(originals + apply_edits(originals), [0] * count + [1] * count)
    assert sum((index, index + count) in pairs for index in range(count)) >= 0.95 * count


def test_known_leaks_are_found(data):
    report = check_dataset(data / "leaked", [data / "test/CAMO"])
    assert {problem.files[0] for problem in report.problems if problem.leak} == set(
        (data / "leaked").iterdir()
    )


def test_deduplicated_training_set_has_few_false_positives(data):
    report = check_dataset(data / "train", [data / "test"])
    assert sum(problem.leak for problem in report.problems) < 0.01 * len(report.datasets[0].samples)
