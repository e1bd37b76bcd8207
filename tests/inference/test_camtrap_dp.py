"""The Camtrap DP export, and the commands of the field guide."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.inference.utilities import read_csv_rows, read_files, save_timed_image, write_images

ROOT = Path(__file__).parents[2]
ARGUMENTS = ["segment", "season", "--camtrap-dp", "package", "--deployments", "deployments.csv"]
HEADER = "deploymentID,latitude,longitude,deploymentStart,deploymentEnd"
PERIOD = "2025-05-01T00:00:00+02:00,2025-05-10T00:00:00+02:00"


@pytest.fixture
def package_directory(run_cli, tmp_path):
    season = tmp_path / "season"
    save_timed_image(season / "pond/a.jpg", "2025:05:03 04:00:00", [(0.3, 0.3, 0.1), (0.7, 0.7, 0.1)])
    save_timed_image(season / "pond/b..jpg", "2025:05:03 04:00:05", [])
    save_timed_image(season / "pond/visit/=c.jpg", "2025:05:12 04:00:00", [], utc_offset="+01:00")
    save_timed_image(season / "pond/unmatched.jpg", "2000:01:01 00:00:00")
    save_timed_image(season / "ridge/reset.jpg", "2000:01:01 00:00:00")
    write_images(season / "ridge", 1)
    (tmp_path / "deployments.csv").write_text(
        f"{HEADER},directory,baitUse,locationName\n"
        f"first,-3.5,20,{PERIOD},pond,FALSE,=1+1\n"
        "second,-3.6,21,2025-05-10 00:00:01+02:00,2025-05-20T00:00:00+02:00,pond,NA\n"
        f"ridge,-3.7,22,{PERIOD}\n,,,,\n",
        encoding="utf-8-sig",
    )
    output = run_cli(*ARGUMENTS)
    assert "pond/unmatched.jpg, ridge/00.jpg." in output and "placeholders for project.title" in output
    return tmp_path / "package"


def test_package_has_expected_rows(package_directory, run_cli, tmp_path):
    def read_columns(table, *columns):
        rows = read_csv_rows(package_directory / f"{table}.csv")
        return [tuple(row[column] for column in columns) for row in rows]

    assert read_columns("deployments", "latitude", "baitUse", "locationName", "timestampIssues") == [
        ("-3.5", "false", "'=1+1", ""),
        ("-3.6", "", "", ""),
        ("-3.7", "", "", "true"),
    ]
    assert read_columns("media", "deploymentID", "timestamp", "filePath", "fileName") == [
        ("first", "2025-05-03T04:00:00+02:00", "media/pond/a.jpg", "a.jpg"),
        ("first", "2025-05-03T04:00:05+02:00", "media/pond/b%2E.jpg", "b..jpg"),
        ("second", "2025-05-12T04:00:00+01:00", "media/pond/visit/=c.jpg", "./=c.jpg"),
        ("ridge", "2000-01-01T00:00:00+02:00", "media/ridge/reset.jpg", "reset.jpg"),
    ]
    assert read_columns("observations", "observationLevel", "observationType", "count") == [
        *[("media", "animal", "1")] * 2,
        *[("media", "blank", "")] * 2,
        ("media", "animal", "1"),
        ("event", "animal", "2"),
        ("event", "blank", ""),
        ("event", "animal", "1"),
    ]
    observations = read_csv_rows(package_directory / "observations.csv")
    assert observations[5]["eventEnd"] == "2025-05-03T04:00:05+02:00"
    assert observations[2]["classificationProbability"] == "1.0000"
    assert sorted(float(row["bboxX"]) for row in observations[:2]) == pytest.approx([0.2, 0.6], abs=0.02)
    descriptor = json.loads((package_directory / "datapackage.json").read_text())
    assert descriptor["spatial"]["bbox"] == [20, -3.7, 22, -3.5]
    assert descriptor["temporal"] == {"start": "2025-05-01", "end": "2025-05-20"}

    deployments_path = tmp_path / "deployments.csv"
    deployments_path.write_bytes(deployments_path.read_bytes().replace(b"-3.5", b"-3.4"))
    run_cli(*ARGUMENTS, MAX_BATCH_SIZE=0)
    assert read_columns("deployments", "latitude")[0] == ("-3.4",)


def test_frictionless_accepts_package(data, package_directory):
    frictionless = pytest.importorskip("frictionless")
    from jsonschema import Draft4Validator
    from referencing import Registry
    from referencing.jsonschema import DRAFT4

    def read_schema(url):
        return json.loads((data.parent / "schemas/camtrap-dp-1.0.2" / url.rsplit("/")[-1]).read_text())

    descriptor = json.loads((package_directory / "datapackage.json").read_text())
    # The profile refers to two remote schemas, which are replaced by empty schemas.
    registry = Registry(retrieve=lambda url: DRAFT4.create_resource({}))
    Draft4Validator(read_schema(descriptor["profile"]), registry=registry).validate(descriptor)
    del descriptor["profile"]
    for resource in descriptor["resources"]:
        resource["schema"] = read_schema(resource["schema"])
    report = frictionless.Package(descriptor, basepath=str(package_directory)).validate()
    assert report.flatten(["message"]) == [] and [task.stats["rows"] for task in report.tasks] == [3, 4, 8]


@pytest.mark.parametrize(
    ("table", "metadata", "expected_message"),
    [
        ("deploymentID;latitude", "{}", "lacks the comma-separated columns"),
        (f"{HEADER},notes", "{}", "does not define: notes"),
        (f"{HEADER}\npond,91,0,{PERIOD}", "{}", "line 2: latitude is '91'"),
        (f"{HEADER}\npond,,0,{PERIOD}", "{}", "latitude has no value"),
        (f"{HEADER}\npond,1,5,2,5,{PERIOD}", "{}", "more cells than the header"),
        (f"{HEADER}\npond,0,0,2025-05-01,2025-05-02", "{}", "UTC offset"),
        (f"{HEADER}\npond,0,0,2025-05-02T00:00Z,2025-05-01T00:00Z", "{}", "is before deploymentStart"),
        (f"{HEADER}\npond,0,0,{PERIOD}\npond,0,0,{PERIOD}", "{}", "not unique"),
        (f"{HEADER}\nridge,0,0,{PERIOD}", "{}", "no row for the images in pond"),
        (f"{HEADER}\npond,0,0,{PERIOD}", '{"project": {"samplingDesign": "grid"}}', "samplingDesign"),
        (f"{HEADER}\npond,0,0,{PERIOD}", "{", "Cannot read --camtrap-metadata"),
    ],
)
def test_invalid_deployments_or_metadata_are_rejected(run_cli, tmp_path, table, metadata, expected_message):
    write_images(tmp_path / "season/pond", 1)
    (tmp_path / "deployments.csv").write_text(table)
    (tmp_path / "project.json").write_text(metadata)
    assert expected_message in run_cli(*ARGUMENTS, "--camtrap-metadata", "project.json", status=2)
    assert not (tmp_path / "preds").exists() and not (tmp_path / "package").exists()


def test_package_never_replaces_deployments_table(run_cli, tmp_path):
    write_images(tmp_path / "season", 1)
    (tmp_path / "deployments.csv").write_text(f"{HEADER}\nseason,0,0,{PERIOD}")
    expected_files = read_files(tmp_path)
    assert "is an input" in run_cli(*ARGUMENTS, "--camtrap-dp", ".", "--force", status=2)
    assert read_files(tmp_path) == expected_files


def test_documented_commands_run(run_cli, tmp_path):
    text = "".join((ROOT / "docs" / name).read_text("utf-8") for name in ("field-guide.md", "exports.md"))
    outputs = []
    for language, content in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
        if language == "text":
            for name in content.split()[1:]:
                save_timed_image(tmp_path / "season" / name, "2025:05:03 04:00:00")
        elif file_name := {"csv": "deployments.csv", "json": "project.json"}.get(language):
            (tmp_path / file_name).write_text(content)
        elif language == "sh":
            outputs.append(run_cli(*shlex.split(content)[1:], MAX_BATCH_SIZE=0 if outputs else 99))
    assert len(outputs) == 5 and "placeholders" not in "".join(outputs)
    cameras = [row["camera"] for row in read_csv_rows(tmp_path / "results/events.csv")]
    assert cameras == ["pond-camera/2025-05-17", "ridge-camera/2025-05-17"]
    images = json.loads((tmp_path / "season/recognitionData.json").read_text())["images"]
    assert [(tmp_path / "season" / image["file"]).is_file() for image in images] == [True, True]
    media = read_csv_rows(tmp_path / "package/media.csv")
    assert [row["deploymentID"] for row in media] == ["pond-camera", "ridge-camera"]
    descriptor = json.loads((tmp_path / "package/datapackage.json").read_text())
    assert descriptor["project"]["samplingDesign"] == "targeted"
