"""Seeded sequences of runs, edits, card swaps, deletions and kills lose no user data and no result."""

import csv
import os
import random
from contextlib import suppress
from itertools import count

import numpy as np
import pytest
from PIL import Image

from cos_cli.images.reading import read_image
from cos_cli.inference.segment_folder import segment_folder
from cos_cli.runner.json_lines import JsonLinesLog
from tests.inference.fakes import FakeSegmenter
from tests.inference.utilities import make_image, read_pixels, read_results_csv, save_image

IMAGE_NAMES = ("a.jpg", "b.jpg", "site/a.jpg", "site/c.jpg")
IMAGE_SIZE = (64, 48)
STEP_COUNT = 50


class SimulatedKill(BaseException):
    """Raised by every file operation after the kill, so that no cleanup takes effect."""


class ResultsMachine:
    """Applies actions to a results directory, and tracks the data that must survive them."""

    def __init__(self, root, seed):
        self.root, self.random = root, random.Random(seed)
        self.card, self.preds = root / "card", root / "preds"
        self.counter = count(1)
        self.intact_names = set()
        self.user_contents = set()  # the bytes of the files that the user wrote
        self.edited_masks = {}  # the bytes of each edited mask of a current image, by image name
        self.finished_results = set()  # (name, score); every image has a distinct score
        self.write_image("permanent.jpg")

    def write_image(self, name=None):
        name, index = name or self.random.choice(IMAGE_NAMES), next(self.counter)
        image = make_image(IMAGE_SIZE, [(0.5, 0.5, 0.06 + 0.009 * index)])
        save_image(image, self.card / name, comment=str(index))
        self.intact_names.add(name)
        self.edited_masks.pop(name, None)

    def delete_image(self, name=None):
        name = name or self.random.choice(IMAGE_NAMES)
        (self.card / name).unlink(missing_ok=True)
        self.intact_names.discard(name)

    def corrupt_image(self):
        if (name := self.random.choice(IMAGE_NAMES)) in self.intact_names:
            (self.card / name).write_bytes((self.card / name).read_bytes()[:300])
            self.intact_names.remove(name)

    def swap_card(self):
        for name in IMAGE_NAMES:
            self.delete_image(name)
        for name in self.random.sample(IMAGE_NAMES, 2):
            self.write_image(name)

    def edit_mask(self):
        name = self.random.choice(IMAGE_NAMES)
        if (path := (self.preds / name).with_suffix(".png")).exists():
            self.user_contents.discard(path.read_bytes())
            pixels = np.zeros(IMAGE_SIZE[::-1], np.uint8)
            pixels[:8, :8] = 255
            pixels[-1, -1] = next(self.counter) % 100
            Image.fromarray(pixels).save(path)
            self.user_contents.add(path.read_bytes())
            if (name, self.predict_image(name)[0]) in self.finished_results:
                self.edited_masks[name] = path.read_bytes()

    def edit_other_output(self):
        paths = [
            *self.preds.glob("results.csv"),
            *sorted(self.root.glob("crops/**/*.jpg")),
            *sorted(self.root.glob("overlays/**/*.jpg")),
        ]
        if paths := [path for path in paths if ".cos" not in path.parts]:
            path = self.random.choice(paths)
            self.user_contents.discard(content := path.read_bytes())
            path.write_bytes(content + b"\n" * next(self.counter))
            self.user_contents.add(path.read_bytes())

    def delete_mask(self):
        name = self.random.choice(IMAGE_NAMES)
        if (path := (self.preds / name).with_suffix(".png")).exists():
            self.user_contents.discard(path.read_bytes())
            path.unlink()
            self.edited_masks.pop(name, None)
            archived_results = self.read_results("results-replaced.csv")
            self.finished_results -= {
                key for key in self.finished_results - archived_results if key[0] == name
            }

    def run_killed(self):
        operation_indices, kill_index = count(), self.random.randrange(16)

        def add_kill_check(function):
            def call_unless_killed(*arguments, **options):
                # The operating system releases the locks of a killed process.
                if not str(arguments[0]).endswith(".lock") and next(operation_indices) >= kill_index:
                    raise SimulatedKill
                return function(*arguments, **options)

            return call_unless_killed

        with pytest.MonkeyPatch.context() as monkeypatch, suppress(SimulatedKill):
            for owner, name in ((os, "replace"), (os, "unlink"), (JsonLinesLog, "append_line")):
                monkeypatch.setattr(owner, name, add_kill_check(getattr(owner, name)))
            self.run_segment(*self.choose_options())

    def run_to_completion(self):
        segmenter, options = self.choose_options()
        summary = self.run_segment(segmenter, options)
        assert summary.is_complete
        rows = read_results_csv(self.preds)
        for name in self.intact_names:
            score, expected_mask = self.predict_image(name)
            row, mask_path = rows[name], self.preds / rows[name]["mask"]
            assert (row["status"], row["score"]) == ("ok", score)
            if name in self.edited_masks:
                assert mask_path.read_bytes() == self.edited_masks[name]
            if mask_path.read_bytes() in self.user_contents:
                assert (row["found"], row["x1"], row["y1"]) == ("true", "8", "8")
            else:
                assert np.array_equal(read_pixels(mask_path), expected_mask)
                assert (row["found"] == "true") == (float(score) >= segmenter.threshold)
            self.finished_results.add((name, score))
        assert self.run_segment(segmenter, options).processed_count == len(summary.failed)
        assert self.finished_results <= self.read_results("results.csv") | self.read_results(
            "results-replaced.csv"
        )

    def choose_options(self):
        weights, threshold = self.random.choice(["first", "first", "second"]), self.random.choice([0.1, 0.7])
        options = {name: self.root / name for name in ("overlays", "crops") if self.random.random() < 0.7}
        return FakeSegmenter(weights=weights, threshold=threshold), options

    def run_segment(self, segmenter, options):
        return segment_folder(self.card, self.preds, segmenter=segmenter, **options)

    def predict_image(self, name):
        if name not in self.intact_names:
            return None, None
        (result,) = FakeSegmenter().predict([read_image(self.card / name)])
        return f"{result.score:.4f}", result.mask

    def read_results(self, csv_name):
        """Return (name, score) for each row of `csv_name` whose mask exists."""
        path = self.preds / csv_name
        rows = csv.DictReader(path.read_text().splitlines() if path.exists() else [])
        return {(row["image"], row["score"]) for row in rows if (self.preds / row["mask"]).is_file()}

    def assert_user_contents_exist(self):
        assert self.user_contents <= {path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("seed", range(int(os.environ.get("COS_TEST_SEED_COUNT", 8))))
def test_no_user_data_or_finished_result_is_lost(tmp_path, seed):
    machine = ResultsMachine(tmp_path, seed)
    weights_by_action = {
        machine.write_image: 3,
        machine.delete_image: 1,
        machine.corrupt_image: 1,
        machine.swap_card: 1,
        machine.edit_mask: 3,
        machine.edit_other_output: 2,
        machine.delete_mask: 1,
        machine.run_killed: 4,
        machine.run_to_completion: 3,
    }
    actions = machine.random.choices(list(weights_by_action), list(weights_by_action.values()), k=STEP_COUNT)
    for action in [*actions, machine.run_to_completion]:
        action()
        machine.assert_user_contents_exist()
