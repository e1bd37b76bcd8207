"""Convert trained weights to bundled ones: float16, with credits, license and test scores in the card.

python recipe/pack.py OUTPUT NAME=FILE... [--scores FILE.json]

The scores are those that `benchmarks/accuracy.py --json` measures on the packed files.
"""

import argparse
import json
from pathlib import Path

from msgspec.structs import replace

from cos_cli.models.presets import load_preset
from cos_cli.weights.card import NON_COMMERCIAL
from cos_cli.weights.file import read_card, read_tensors, write_weights

ENCODER_DATA = (
    "1,163 training images of CAMO (Le et al., CVIU 2019) and COD10K (Fan et al., CVPR 2020)",
    "428 images of ECSSD (Shi et al., TPAMI 2016) that show animals; the selection is model-labelled",
    "88 images of flowers (Flickr photographers, CC BY 2.0) and stones; the selection is model-labelled",
    "380 thermal pairs of RoadScene (Xu et al., AAAI 2020), MSRS (Tang et al., Information Fusion 2022) "
    "and M3FD (Liu et al., CVPR 2022)",
)
DEPTH_DATA = "103 depth maps: 16 by MiDaS of ImageNet images, and 87 from RGB-D saliency sets"
PRESENCE_DATA = (
    "for the presence head, 1,608 images with image-level labels: CAMO and COD10K; iNaturalist and web "
    "images of animals, plants, fungi, bark and landscapes; DeepWeeds (Olsen et al., Scientific "
    "Reports 2019); Caltech Camera Traps (Beery et al., ECCV 2018), MLWIC (Tabak et al., 2019) and other "
    "camera-trap frames"
)
THRESHOLD = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("weights", nargs="+", metavar="NAME=FILE")
    parser.add_argument("--scores", type=Path)
    arguments = parser.parse_args()
    scores = json.loads(arguments.scores.read_text()) if arguments.scores else {}
    for name, source in (pair.split("=", 1) for pair in arguments.weights):
        card, (tensors, _) = read_card(Path(source)), read_tensors(Path(source))
        card = replace(
            card,
            preset=name,
            model=replace(load_preset(name).model, optional_modalities=card.model.optional_modalities),
            licence=NON_COMMERCIAL,
            training_data=(*ENCODER_DATA, DEPTH_DATA if card.model.depth_head else PRESENCE_DATA),
            scores=scores.get(name, card.scores),
            calibration=replace(card.calibration, threshold=THRESHOLD),
        )
        # Vectors stay float32: they are small, and BatchNorm variances can overflow float16.
        packed = {key: tensor.half() if tensor.ndim > 1 else tensor for key, tensor in tensors.items()}
        write_weights(arguments.output / f"{name}.safetensors", packed, card)


if __name__ == "__main__":
    main()
