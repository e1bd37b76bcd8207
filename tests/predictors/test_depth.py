import csv
import json
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers.models.dpt.image_processing_dpt import get_resize_output_image_size

from cos_cli import CosError, DepthEstimator
from cos_cli.images.encoding import read_metadata
from cos_cli.images.reading import read_image
from cos_cli.inference.map_folder import depth_folder
from cos_cli.models.presets import load_preset
from cos_cli.predictors.midas import MidasTransform
from cos_cli.predictors.transformers_depth import (
    TransformersDepthEstimator,
    normalize_depth,
    outputs_distance,
    select_depth_dtype,
)
from cos_cli.weights.card import ModelCard
from cos_cli.weights.file import write_weights
from cos_cli.weights.loading import build_network
from tests.predictors.checkpoints import ARCHITECTURES, write_checkpoint
from tests.predictors.utilities import make_smooth_image
from tests.tiny import write_tiny_weights

MIDAS = "Intel/dpt-beit-base-384"


@pytest.fixture(scope="module")
def get_checkpoint(tmp_path_factory):
    """Return a function from an architecture name to its checkpoint directory and network."""

    @cache
    def build_checkpoint(architecture):
        directory = tmp_path_factory.mktemp(architecture)
        return directory, write_checkpoint(directory, architecture)

    return build_checkpoint


@pytest.fixture
def beit_directory(get_checkpoint, tmp_path):
    """Return a copy of the BEiT checkpoint that a test may modify."""
    return shutil.copytree(get_checkpoint("beit")[0], tmp_path / "beit")


@pytest.fixture
def image_directory(tmp_path):
    (tmp_path / "imgs").mkdir()
    Image.fromarray(make_smooth_image(150, 100)).save(tmp_path / "imgs" / "wide.png")
    Image.fromarray(make_smooth_image(70, 141)).save(tmp_path / "imgs" / "tall.png")
    return tmp_path / "imgs"


def normalize_range(values):
    return (values - values.min()) / (values.max() - values.min())


def edit_tensors(directory, edit):
    tensors = load_file(directory / "model.safetensors")
    edit(tensors)
    save_file(tensors, directory / "edited", {"format": "pt"})
    (directory / "edited").replace(directory / "model.safetensors")


def edit_config(directory, **overrides):
    (directory / "config.json").write_text(
        json.dumps(json.loads((directory / "config.json").read_text()) | overrides)
    )


@pytest.mark.parametrize(
    ("architecture", "image_size", "input_size"),
    [("beit", (150, 100), (96, 64)), ("beit", (70, 141), (64, 128)), ("swinv2", (150, 100), (64, 64))],
)
def test_midas_preprocessing_matches_the_reference(get_checkpoint, architecture, image_size, input_size):
    directory, network = get_checkpoint(architecture)
    image = make_smooth_image(*image_size)
    pixels = torch.from_numpy(image).permute(2, 0, 1)[None] / 127.5 - 1
    with torch.no_grad():
        raw_depth = network(
            torch.nn.functional.interpolate(pixels, input_size[::-1], mode="bicubic")
        ).predicted_depth
    estimator = DepthEstimator(directory, "cpu")
    np.testing.assert_allclose(
        estimator.predict([read_image(image)])[0], normalize_range(raw_depth[0]), atol=1e-3
    )
    depth = estimator(image)
    assert (depth.shape, depth.dtype) == (image.shape[:2], np.float32)
    assert 0 <= depth.min() < 0.1 and 0.9 < depth.max() <= 1


@given(st.integers(130, 5000), st.floats(0.34, 2.9), st.sampled_from([384, 512]))
def test_input_size_matches_transformers(height, aspect, input_size):
    width = round(height * aspect)
    expected = get_resize_output_image_size(torch.empty(0, height, width), (input_size, input_size), True, 32)
    assert MidasTransform(input_size, keep_aspect_ratio=True).compute_input_size(width, height) == (
        expected.width,
        expected.height,
    )


@given(st.integers(1, 30_000), st.integers(1, 30_000))
def test_input_size_is_bounded_for_any_image_size(width, height):
    size = MidasTransform(384, keep_aspect_ratio=True).compute_input_size(width, height)
    assert all(32 <= length <= 3 * 384 and length % 32 == 0 for length in size)


def test_mixed_shape_batch_matches_single_image_predictions(beit_directory):
    estimator = DepthEstimator(beit_directory, "cpu")
    batch = [read_image(make_smooth_image(*size)) for size in ((150, 100), (70, 141), (151, 100), (1, 1))]
    for image, depth in zip(batch, estimator.predict(batch), strict=True):
        np.testing.assert_allclose(depth, estimator.predict([image])[0], atol=1e-4)


def test_command_downloads_midas_once(cos, hub, beit_directory, image_directory, tmp_path):
    hub.add(MIDAS, beit_directory)
    process = cos("depth", "./imgs", "--device", "cpu", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert process.stderr.splitlines()[0] == "dpt on cpu in float32, weights: midas"
    with (tmp_path / "depth" / "results.csv").open(encoding="utf-8-sig") as csv_file:
        assert [row["model"] for row in csv.DictReader(csv_file)] == ["midas", "midas"]
    hub.requests.clear()
    estimator = DepthEstimator(device="cpu")
    for name in ("wide.png", "tall.png"):
        np.testing.assert_allclose(
            Image.open(tmp_path / "depth" / name), estimator(image_directory / name) * 255, atol=1
        )
    assert (hub.requests, estimator.notice) == ([], None)
    assert estimator.fingerprint == DepthEstimator(beit_directory, "cpu").fingerprint


@pytest.mark.parametrize(
    ("name", "repo", "architecture"),
    [
        ("midas-small", "Intel/dpt-swinv2-tiny-256", "swinv2"),
        ("midas-large", "Intel/dpt-beit-large-512", "beit"),
        ("owner/depth@main", "owner/depth", "relative"),
    ],
)
def test_model_names_and_hub_ids_resolve(
    hub, get_checkpoint, image_directory, tmp_path, name, repo, architecture
):
    hub.add(repo, get_checkpoint(architecture)[0])
    assert not depth_folder([image_directory], tmp_path / "depth", model=name).failed
    assert Image.open(tmp_path / "depth" / "tall.png").size == (70, 141)
    assert read_metadata(tmp_path / "depth" / "tall.png")["Model"] == name


def test_sharded_checkpoint_loads(hub, beit_directory, tmp_path):
    write_checkpoint(tmp_path / "shards", "beit", max_shard_size="100KB")
    assert not (tmp_path / "shards" / "model.safetensors").exists()
    hub.add("owner/shards", tmp_path / "shards")
    image = make_smooth_image(90, 64)
    np.testing.assert_allclose(
        DepthEstimator("owner/shards")(image), DepthEstimator(beit_directory)(image), atol=1e-4
    )


@pytest.mark.parametrize("architecture", ["relative", "metric", "zoedepth", "glpn"])
def test_other_models_match_transformers_as_inverse_depth(get_checkpoint, architecture):
    directory, network = get_checkpoint(architecture)
    image, processor = make_smooth_image(96, 64), tf.AutoImageProcessor.from_pretrained(directory)
    sizes = {"source_sizes": [(64, 96)]} if architecture == "zoedepth" else {}
    with torch.no_grad():
        output = network(**processor(image, return_tensors="pt"))
    raw_depth = processor.post_process_depth_estimation(output, **sizes)[0]["predicted_depth"].numpy()
    (depth,) = DepthEstimator(directory, "cpu").predict([read_image(image)])
    assert (
        np.corrcoef(depth.ravel(), (raw_depth if architecture == "relative" else 1 / raw_depth).ravel())[0, 1]
        > 0.99
    )


def test_outputs_distance_by_model_family():
    assert outputs_distance(tf.DPTConfig(backbone_config=tf.Dinov2Config()))
    assert not outputs_distance(tf.DPTConfig())
    assert not outputs_distance(tf.DepthProConfig())


def test_near_zero_distance_outliers_do_not_compress_the_range():
    distance = torch.linspace(1, 3, 10_000).view(100, 100)
    distance[99, :2] = torch.tensor([0, 1e-7])
    assert normalize_depth(distance, is_distance=True)[50, 0] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("is_distance", [False, True])
def test_constant_map_is_zero_and_overflow_is_preserved(is_distance):
    for value in (0.0, 2900.0):
        assert not normalize_depth(torch.full((4, 4), value), is_distance).any()
    assert not normalize_depth(torch.tensor([[1.0, torch.inf]]), is_distance).isfinite().all()


def test_float16_overflow_is_recomputed_in_float32(beit_directory):
    edit_tensors(beit_directory, lambda tensors: tensors["head.head.4.bias"].fill_(70_000))
    edit_tensors(beit_directory, lambda tensors: tensors["head.head.4.weight"].mul_(1000))
    model, image = TransformersDepthEstimator("big", beit_directory, "cpu"), make_smooth_image(64, 64)
    expected = model(image)
    model.dtype = torch.float16
    assert expected.max() == 1
    np.testing.assert_array_equal(model(image), expected)


def test_non_finite_map_is_an_error(beit_directory, image_directory, tmp_path):
    edit_tensors(beit_directory, lambda tensors: tensors["head.head.4.bias"].fill_(torch.inf))
    estimator = DepthEstimator(beit_directory)
    with pytest.raises(CosError, match="not finite"):
        estimator(make_smooth_image(64, 64))
    assert len(depth_folder([image_directory], tmp_path / "depth", estimator=estimator).failed) == 2
    assert not list((tmp_path / "depth").glob("*.png"))


def test_only_unused_tensors_may_be_missing(beit_directory):
    edit_tensors(
        beit_directory,
        lambda tensors: tensors.pop("neck.fusion_stage.layers.0.residual_layer1.convolution1.bias"),
    )
    assert DepthEstimator(beit_directory)(make_smooth_image(64, 64)).any()
    edit_tensors(beit_directory, lambda tensors: tensors.pop("head.head.0.weight"))
    with pytest.raises(CosError, match=r"head\.head\.0\.weight is missing"):
        DepthEstimator(beit_directory)


def test_pickles_are_not_read_or_downloaded(hub, beit_directory):
    torch.save(load_file(beit_directory / "model.safetensors"), beit_directory / "pytorch_model.bin")
    (beit_directory / "model.safetensors").unlink()
    hub.add("owner/old", beit_directory)
    for source in (beit_directory, "owner/old"):
        with pytest.raises(CosError, match="pickles"):
            DepthEstimator(source)
    assert not any(".bin" in request for request in hub.requests)


def test_checkpoint_code_is_not_executed(hub, beit_directory):
    (beit_directory / "custom.py").write_text(f"open({str(beit_directory / 'ran')!r}, 'w')")
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForDepthEstimation": "custom.Model"}
    edit_config(
        beit_directory,
        auto_map=auto_map,
        attn_implementation="owner/kernel",
        transformers_weights="adapter_model.bin",
    )
    assert DepthEstimator(beit_directory)(make_smooth_image(64, 64)).any()
    edit_config(beit_directory, model_type="custom")
    with pytest.raises(CosError, match="custom code"):
        DepthEstimator(beit_directory)
    assert not (beit_directory / "ran").exists() and not hub.requests


@pytest.mark.parametrize(
    ("corrupt_checkpoint", "message"),
    [
        (lambda directory: (directory / "config.json").unlink(), "no config.json"),
        (lambda directory: (directory / "config.json").write_text("{"), "cannot load"),
        (lambda directory: tf.ViTConfig().save_pretrained(directory), "does not estimate depth"),
        (lambda directory: edit_config(directory, fusion_hidden_size=16), "the wrong shape"),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"cut"), "damaged"),
        (shutil.rmtree, "midas-small"),
    ],
)
def test_invalid_checkpoint_is_rejected_with_its_cause(beit_directory, corrupt_checkpoint, message):
    corrupt_checkpoint(beit_directory)
    with pytest.raises(CosError, match=message):
        DepthEstimator(str(beit_directory))


@pytest.mark.parametrize("status_code", [None, 403])
def test_only_the_default_model_falls_back_to_lite(
    hub, bundled_directory, image_directory, tmp_path, status_code
):
    write_tiny_weights(bundled_directory, "lite")
    hub.status, messages = status_code, []
    assert not depth_folder([image_directory], tmp_path / "depth", say=messages.append).failed
    assert messages[0].startswith("Using lite") and MIDAS in messages[0]
    assert read_metadata(tmp_path / "depth" / "wide.png")["Model"] == "lite"
    assert sum(MIDAS in request for request in hub.requests) == 1
    with pytest.warns(UserWarning, match="Using lite"):
        DepthEstimator()(make_smooth_image(64, 64))
    with pytest.raises(CosError, match=f"Cannot download {MIDAS}"):
        DepthEstimator("midas")


@pytest.mark.parametrize("fault", [429, 503, "truncated", "corrupted"])
def test_transient_hub_error_does_not_fall_back(hub, bundled_directory, beit_directory, fault):
    write_tiny_weights(bundled_directory, "lite")
    hub.add(MIDAS, beit_directory)
    hub.status, hub.transfer_fault = (fault, None) if isinstance(fault, int) else (None, fault)
    with pytest.raises(CosError, match=r"Cannot download.*--model lite"):
        DepthEstimator()
    hub.status = hub.transfer_fault = None
    assert DepthEstimator().name == "midas"


def test_offline_mode_falls_back_to_lite(hub, bundled_directory, monkeypatch):
    write_tiny_weights(bundled_directory, "lite")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    estimator = DepthEstimator()
    assert estimator.name == "lite" and "HF_HUB_OFFLINE" in estimator.notice


def test_incomplete_midas_checkpoint_does_not_fall_back(hub, bundled_directory, beit_directory):
    write_tiny_weights(bundled_directory, "lite")
    edit_tensors(beit_directory, lambda tensors: tensors.pop("head.head.0.weight"))
    hub.add(MIDAS, beit_directory)
    with pytest.raises(CosError, match="incomplete depth model"):
        DepthEstimator()


def test_cos_weight_files_must_estimate_depth(hub, tmp_path):
    model = load_preset("ckler", {"model": {"modality": "depth", "ckler": {"widths": [8] * 4}}}).model
    ckler = tmp_path / "ckler.safetensors"
    write_weights(ckler, build_network(model).state_dict(), ModelCard(preset="ckler", model=model))
    hub.add("owner/cos-depth", {"model.safetensors": ckler.read_bytes()})
    for source in (ckler, write_tiny_weights(tmp_path, "bfser"), "owner/cos-depth"):
        assert DepthEstimator(source)(make_smooth_image(70, 50)).shape == (50, 70)
    assert DepthEstimator(ckler).name == "ckler.safetensors"
    with pytest.raises(CosError, match="for infrared, not depth"):
        DepthEstimator(write_tiny_weights(tmp_path, "multicos"))


def test_lite_does_not_import_transformers(tmp_path, image_directory):
    script = "import sys, cos_cli; cos_cli.DepthEstimator(sys.argv[1])(sys.argv[2])\n"
    script += "print('transformers' in sys.modules)"
    arguments = write_tiny_weights(tmp_path, "lite"), image_directory / "wide.png"
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True) == "False\n"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
@pytest.mark.parametrize("architecture", ["beit", "swinv2"])
def test_cuda_maps_match_cpu_maps(get_checkpoint, architecture):
    directory, image = get_checkpoint(architecture)[0], make_smooth_image(150, 100)
    np.testing.assert_allclose(
        DepthEstimator(directory, "cuda")(image), DepthEstimator(directory, "cpu")(image), atol=0.03
    )


@pytest.mark.parametrize(
    ("architecture", "device", "precision", "expected"),
    [
        ("beit", "cuda", "auto", torch.float16),
        ("glpn", "cuda", "auto", torch.float16),
        ("swinv2", "cuda", "auto", torch.float32),
        ("beit", "cuda", "fp32", torch.float32),
        ("beit", "cpu", "auto", torch.float32),
    ],
)
def test_float16_is_used_only_on_cuda_without_swin(architecture, device, precision, expected):
    config, _ = ARCHITECTURES[architecture]()
    assert select_depth_dtype(config, torch.device(device), precision) == expected
