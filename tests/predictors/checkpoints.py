"""Small randomly initialized depth models in the transformers checkpoint format."""

import torch
import transformers as tf

INPUT_SIZE = 64
STAGES = [1, 2, 3, 4]
VIT = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "out_indices": STAGES}
VIT |= {"image_size": INPUT_SIZE, "patch_size": 16, "reshape_hidden_states": False}
NECK = {"neck_hidden_sizes": [8, 16, 32, 64], "fusion_hidden_size": 8}


def _build_beit_config():
    return tf.BeitConfig(intermediate_size=32, use_relative_position_bias=True, **VIT)


def _build_swinv2_config():
    stages = {"depths": [1] * 4, "num_heads": [1] * 4, "out_indices": STAGES}
    return tf.Swinv2Config(image_size=INPUT_SIZE, embed_dim=8, window_size=2, **stages)


def _build_depth_anything_config(depth_type):
    shape = {"patch_size": 16, "reassemble_hidden_size": 16, "head_hidden_size": 8}
    return tf.DepthAnythingConfig(
        backbone_config=tf.Dinov2Config(**VIT), depth_estimation_type=depth_type, **shape, **NECK
    )


def _build_zoedepth_config():
    bins = [{"n_bins": 4, "min_depth": 0.001, "max_depth": 10.0}]
    head = {"bottleneck_features": 8, "bin_embedding_dim": 8, "num_relative_features": 8}
    return tf.ZoeDepthConfig(backbone_config=_build_beit_config(), bin_configurations=bins, **head, **NECK)


def _build_glpn_config():
    widths = {"hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4, "decoder_hidden_size": 8}
    return tf.GLPNConfig(depths=[1] * 4, sr_ratios=[1] * 4, **widths)


def _build_dpt_processor(**options):
    return tf.DPTImageProcessor(
        size={"height": INPUT_SIZE, "width": INPUT_SIZE}, ensure_multiple_of=32, **options
    )


ARCHITECTURES = {
    "beit": lambda: (tf.DPTConfig(backbone_config=_build_beit_config(), **NECK), _build_dpt_processor()),
    "swinv2": lambda: (tf.DPTConfig(backbone_config=_build_swinv2_config(), **NECK), _build_dpt_processor()),
    "relative": lambda: (
        _build_depth_anything_config("relative"),
        _build_dpt_processor(keep_aspect_ratio=True),
    ),
    "metric": lambda: (_build_depth_anything_config("metric"), _build_dpt_processor(keep_aspect_ratio=True)),
    "zoedepth": lambda: (
        _build_zoedepth_config(),
        tf.ZoeDepthImageProcessor(size={"height": INPUT_SIZE, "width": INPUT_SIZE}),
    ),
    "glpn": lambda: (_build_glpn_config(), tf.GLPNImageProcessor()),
}


@torch.no_grad()
def write_checkpoint(directory, architecture, **save_options):
    """Save and return a network. Its weights are rescaled so that the output depends on the input."""
    config, processor = ARCHITECTURES[architecture]()
    torch.manual_seed(0)
    network = tf.AutoModelForDepthEstimation.from_config(config).eval()
    for name, parameter in network.named_parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=parameter[0].numel() ** -0.5)
        if name in ("head.head.4.weight", "head.conv3.weight"):
            parameter.abs_()  # keeps the input of the last ReLU positive
    network.save_pretrained(directory, **save_options)
    processor.save_pretrained(directory)
    return network
