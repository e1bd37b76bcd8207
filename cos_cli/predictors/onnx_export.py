"""ONNX export of a segmenter, with its preprocessing and postprocessing described in the metadata."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import torch
from torch import Tensor, nn

from cos_cli.errors import CosError
from cos_cli.files.atomic import write_bytes
from cos_cli.modalities.specs import get_modality_spec
from cos_cli.predictors.postprocessing import postprocess_logits
from cos_cli.predictors.segmenter import Segmenter
from cos_cli.weights.registry import DEFAULT_SEGMENTATION_MODEL

if TYPE_CHECKING:
    from onnxscript import ir

IMAGE_PREPROCESSING = (
    "photo: (1, 3, side, side) float32. Apply the EXIF orientation, convert to RGB, resize to side x side "
    "(area averaging along an axis that shrinks, otherwise bilinear) and divide by 255. The model applies "
    "the mean and standard deviation."
)
AUX_PREPROCESSING = (
    " aux: (1, 1, side, side) float32. The {modality} map ({spec.value_range}), min-max normalized to "
    "[0, 1] so that 1 is {spec.polarity}, and resized like the image."
)
POSTPROCESSING = (
    "Resize logits bilinearly to the image size and apply the sigmoid to obtain the mask. "
    "The image is a detection if score >= threshold."
)


class _ExportModule(nn.Module):
    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        self.network, self.calibration = segmenter.backend.network, segmenter.card.calibration
        self.aux_modality = segmenter.aux_modality

    def forward(self, images: Tensor, aux: Tensor | None = None) -> tuple[Tensor, Tensor]:
        output = self.network(images, aux, self.aux_modality)
        return postprocess_logits(output.masks[0], output.presence, self.calibration)


def export_onnx(
    path: str | Path,
    model: str = DEFAULT_SEGMENTATION_MODEL,
    weights: str | Path | None = None,
    quality: str = "standard",
    aux: bool = False,
    force: bool = False,
    aux_modality: str | None = None,
) -> None:
    """Write a float32 ONNX model that includes the encoder.

    Args:
        path: The output file.
        model, weights, quality: As for `Segmenter`.
        aux: Whether the auxiliary map is a graph input.
        force: Whether to replace an existing file at `path`.
        aux_modality: The modality of that input. It implies `aux`.
    """
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise CosError(
            "Exporting requires onnx and onnxscript. In the checkout, run: pip install '.[export]'"
        )
    if quality == "best":
        raise CosError("--quality best runs the network several times, so export fast or standard instead.")
    if Path(path).exists() and not force:
        raise CosError(f"{path} already exists. Add --force to replace it.")
    segmenter = Segmenter(model, weights, quality, device="cpu", precision="fp32", aux_modality=aux_modality)
    aux = aux or aux_modality is not None or segmenter.needs_aux
    segmenter.validate_aux(aux)
    input_size, modality = segmenter.input_size, segmenter.aux_modality
    inputs = {"photo": torch.rand(1, 3, input_size, input_size)}
    metadata = {
        "side": str(input_size),
        "threshold": str(segmenter.threshold),
        "preprocessing": IMAGE_PREPROCESSING,
        "postprocessing": POSTPROCESSING,
        "card": msgspec.json.encode(segmenter.card).decode(),
    }
    if aux:
        inputs["aux"] = torch.rand(1, 1, input_size, input_size)
        metadata["aux_modality"] = modality
        metadata["preprocessing"] += AUX_PREPROCESSING.format(
            modality=modality, spec=get_modality_spec(modality)
        )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _ExportModule(segmenter).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["logits", "score"],
            dynamo=True,
            optimize=False,  # takes minutes, and ONNX Runtime repeats it
            verbose=False,
        )
    assert program is not None
    _clean_graph(program.model.graph)
    program.model.metadata_props.update(metadata)
    write_bytes(path, program.model_proto.SerializeToString())


def _clean_graph(graph: ir.Graph) -> None:
    """Remove the stack traces from `graph`, which contain local paths, and replace CastLike with Cast."""
    from onnxscript import ir

    graph.metadata_props.clear()
    for node in graph.all_nodes():
        node.metadata_props.clear()
        # ONNX Runtime prints a warning for each CastLike of a constant.
        if node.op_type == "CastLike" and (target := node.inputs[1]):
            constant = ir.convenience.get_const_tensor(target)
            if dtype := target.dtype if constant is None else constant.dtype:
                node.op_type = "Cast"
                node.attributes.add(ir.AttrInt64("to", dtype))
                node.resize_inputs(1)
