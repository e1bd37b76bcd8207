"""Cameras, events and events.csv."""

from datetime import datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cos_cli.results.events import get_camera_name, group_events
from tests.inference.utilities import read_csv_rows, read_results_csv, save_timed_image, write_images


@pytest.mark.parametrize(
    ("relative_directory", "absolute_directory", "expected_name"),
    [
        ("pond/DCIM/101RECNX", "/season/pond/DCIM/101RECNX", "pond"),
        ("pond/100EK113", "/season/pond/100EK113", "pond"),
        ("pond/20250517", "/season/pond/20250517", "pond/20250517"),
        ("101NORTH", "/season/101NORTH", "101NORTH"),
        ("DCIM/100CANON", "/card/DCIM/100CANON", "card"),
        ("100CANON", "/card/DCIM/100CANON", "card"),
        ("", "/season/pond", "pond"),
        ("=SUM(A1)", "/season/=SUM(A1)", "./=SUM(A1)"),
    ],
)
def test_camera_name_omits_card_directories(relative_directory, absolute_directory, expected_name):
    assert get_camera_name(relative_directory, absolute_directory) == expected_name


@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 600))), st.integers(0, 100))
def test_events_split_exactly_at_intervals_above_gap(images, gap_seconds):
    start = datetime(2025, 5, 3, 23, 55)
    rows = [
        {"camera": camera, "taken_at": (start + timedelta(seconds=offset)).isoformat(), "offset": offset}
        for camera, offset in images
    ]
    events = group_events(rows, gap_seconds)
    assert len({event.event_id for event in events}) == len(events)
    ordered_rows = [(row["camera"], row["offset"], event.event_id) for event in events for row in event.rows]
    assert [row[:2] for row in ordered_rows] == sorted(images)
    for first, second in pairwise(ordered_rows):
        assert (first[2] == second[2]) == (first[0] == second[0] and second[1] - first[1] <= gap_seconds)


@pytest.mark.parametrize("second_time", ["2025-03-30T03:00:10+02:00", "2025-03-30T02:00:10"])
def test_event_spans_changed_or_missing_utc_offset(second_time):
    rows = [{"camera": "a", "taken_at": time} for time in ("2025-03-30T01:59:50+01:00", second_time)]
    assert len(group_events(rows, 60)) == 1


def test_event_table_is_regrouped_without_inference(run_cli, tmp_path):
    camera = tmp_path / "season/pond/DCIM"
    save_timed_image(camera / "100RECNX/a.jpg", "2025:05:03 04:00:00", [(0.3, 0.3, 0.1), (0.7, 0.7, 0.1)])
    save_timed_image(camera / "101RECNX/a.jpg", "2025:05:03 04:01:00", [(0.5, 0.5, 0.3)])
    save_timed_image(camera / "101RECNX/b.jpg", "2025:05:03 04:02:01", [])
    (write_images(tmp_path / "season/undated", 2) / "corrupt.jpg").touch()
    run_cli("segment", "season", status=1)
    rows, events = read_results_csv(tmp_path / "preds"), read_csv_rows(tmp_path / "preds/events.csv")
    event_id = "pond/2025-05-03T04:00:00"
    assert [(row["object_count"], row["camera"], row["event"]) for row in rows.values()] == [
        ("2", "pond", event_id),
        ("1", "pond", event_id),
        ("0", "pond", "pond/2025-05-03T04:02:01"),
        ("1", "undated", "undated/00.jpg"),
        ("1", "undated", "undated/01.jpg"),
        ("", "undated", ""),
    ]
    best_image = "pond/DCIM/101RECNX/a.jpg"
    assert ",".join(events[0].values()) == (
        f"{event_id},pond,2025-05-03T04:00:00,2025-05-03T04:01:00,2,true,{rows[best_image]['score']},{best_image},2,,"
    )
    assert [event["found"] for event in events] == ["true", "false", "true", "true"]

    (tmp_path / "preds/events.csv").write_text("notes")
    assert "5 already up to date" in run_cli(
        "segment", "season", "--event-gap", 61, MAX_BATCH_SIZE=0, status=1
    )
    assert [row["image_count"] for row in read_csv_rows(tmp_path / "preds/events.csv")] == ["3", "1", "1"]
    assert [path.read_text() for path in tmp_path.glob("preds/events-edited-*")] == ["notes"]
