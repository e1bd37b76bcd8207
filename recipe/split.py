"""Split the sets that have no validation part into directories of links: split.py DATA OUTPUT"""

import sys
from pathlib import Path

TEST_SCENE_DUPLICATE = "camourflage_00957"


def link_file(path: Path, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / path.name).unlink(missing_ok=True)
    (directory / path.name).symlink_to(path.resolve())


def main(data: Path, output: Path) -> None:
    for index, path in enumerate(sorted((data / "empty").iterdir())):
        link_file(path, output / "empty" / {0: "val", 1: "test"}.get(index % 6, "train"))
    for path in (data / "val").glob("*/*"):
        if path.stem != TEST_SCENE_DUPLICATE:
            link_file(path, output / "val" / path.parent.name)
    for subdirectory in ("images", "depth"):
        for index, path in enumerate(sorted((data / "depth/train" / subdirectory).iterdir())):
            split = "other" if not path.name.startswith("midas_") else "midas" if index % 5 else "val"
            link_file(path, output / "depth" / split / subdirectory)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
