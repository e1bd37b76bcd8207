from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from cos_cli.files.pairing import get_output_stems, pair_files


def test_pairing_ignores_suffix_and_case():
    images = [Path("images", name) for name in ("x/A.JPG", "y/a.jpg", "b.jpg", "c.jpg")]
    masks = [Path("masks", name) for name in ("X/a.png", "b.png", "b.tif", "d.png")]
    pairing = pair_files(images, Path("images"), masks, Path("masks"))
    assert pairing.matched == {images[0]: masks[0]} and pairing.ambiguous == {images[2]: masks[1:3]}
    assert (pairing.missing, pairing.unused) == ([images[1], images[3]], [masks[3]])


@given(st.sets(st.from_regex(r"(x/)?[aAb](\.jpg|\.png|\.tif){1,2}", fullmatch=True)))
def test_output_stems_are_unique(names):
    assert len(set(get_output_stems(map(Path, names)).values())) == len(names)
