import json

import numpy as np
import onnxruntime
import pytest

from cos_cli import Segmenter
from cos_cli.modalities.map_io import read_map
from cos_cli.predictors.preprocessing import collate_images, resize_square
from tests.predictors.utilities import make_smooth_image


@pytest.mark.parametrize(("name", "aux_modality"), [("multicos", None), ("dafnet", "infrared")])
def test_onnx_runtime_matches_the_segmenter(get_weights, name, aux_modality, export_model, capfd):
    path, image = export_model(name, aux_modality), make_smooth_image()
    aux = image[..., 0] if aux_modality else None
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    metadata = session.get_modelmeta().custom_metadata_map
    arrays = {"photo": image} | ({"aux": read_map(aux, aux_modality)} if aux_modality else {})
    input_size = int(metadata["side"])
    logits, score = session.run(
        None,
        {key: collate_images([resize_square(array, input_size)]).numpy() for key, array in arrays.items()},
    )
    expected = Segmenter(
        weights=get_weights(name), quality="fast", device="cpu", precision="fp32", aux_modality=aux_modality
    )(image, aux)
    np.testing.assert_allclose(logits[0, 0], expected.logits, atol=2e-3)
    assert score[0] == pytest.approx(expected.score, abs=1e-4)
    assert json.loads(metadata["card"])["preset"] == name and "255" in metadata["preprocessing"]
    assert metadata.get("aux_modality") == aux_modality
    assert "constant fold" not in capfd.readouterr().err
    assert b"cos_cli/models" not in path.read_bytes()
