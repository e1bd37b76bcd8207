import torch
from safetensors.torch import save

# A safetensors file without a cos model card.
FOREIGN_WEIGHTS = save({"weight": torch.zeros(64)})


def corrupt_file(path):
    """Flip the lowest bit of the last float32 in `path`, which remains a valid safetensors file."""
    content = path.read_bytes()
    path.write_bytes(content[:-4] + bytes([content[-4] ^ 1]) + content[-3:])
