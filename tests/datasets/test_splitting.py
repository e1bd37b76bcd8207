from hypothesis import given
from hypothesis import strategies as st

from cos_cli.datasets.splitting import choose_validation, find_leaked_images
from tests.datasets.builders import (
    make_image,
    write_image,
)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=30), st.floats(0.01, 0.99), st.integers(0, 99))
def test_validation_split_has_whole_groups_and_approximates_the_fraction(sizes, fraction, seed):
    groups = [[f"{group}-{index}" for index in range(size)] for group, size in enumerate(sizes)]
    selected = choose_validation(groups, fraction, seed)
    assert all(selected.issuperset(group) or selected.isdisjoint(group) for group in groups)
    assert 0 < len(selected) < sum(sizes)
    assert abs(len(selected) - fraction * sum(sizes)) <= max(sizes)
    assert selected == choose_validation(groups[::-1], fraction, seed)


def test_find_leaked_images_returns_copies_and_near_duplicates(tmp_path):
    images = [make_image(seed, (400, 300)) for seed in range(4)]
    train_paths = [write_image(tmp_path / f"train/{index}.png", images[index]) for index in range(3)]
    leaked_paths = [
        train_paths[0],
        write_image(tmp_path / "resized.png", images[1].resize((200, 150))),
        write_image(tmp_path / "reencoded.jpg", images[2]),
    ]
    # These are duplicates of each other, but not of a training image.
    other_paths = [write_image(tmp_path / name, images[3]) for name in ("a.png", "b.png")]
    later_frame = images[0].copy()
    later_frame.paste("white", (200, 150, 230, 180))
    frame_path = write_image(tmp_path / "frame.png", later_frame)
    leaked = find_leaked_images(
        train_paths, [tmp_path / "missing.png", frame_path, *other_paths, *leaked_paths]
    )
    assert leaked == (sorted(leaked_paths), [frame_path])
    assert find_leaked_images([], leaked_paths) == ([], [])
