"""The table of auxiliary modalities: value range, polarity and invalid-pixel rule."""

from typing import NamedTuple

from cos_cli.errors import CosError


class ModalitySpec(NamedTuple):
    """How to interpret the maps of a modality. A network receives every map min-max normalized to [0, 1].

    Attributes:
        value_range: The units of the stored values.
        polarity: What 1 means in a normalized map.
        zero_is_no_data: Whether sensors store 0 for a pixel without a measurement.
        fills_holes: Whether an invalid pixel takes the nearest valid value. Otherwise it becomes 0.
    """

    value_range: str
    polarity: str
    zero_is_no_data: bool
    fills_holes: bool


MODALITY_SPECS = {
    "depth": ModalitySpec("distance or inverse depth in any unit", "near", True, True),
    "infrared": ModalitySpec("temperature or sensor counts in any unit", "hot", True, False),
    "dolp": ModalitySpec("degree of linear polarization from 0 to 1", "polarized", False, False),
}


def get_modality_spec(modality: str) -> ModalitySpec:
    """Return the table entry for `modality`, or raise CosError if the name is unknown."""
    if modality not in MODALITY_SPECS:
        raise CosError(f"Unknown modality {modality!r}. Choose from {', '.join(MODALITY_SPECS)}.")
    return MODALITY_SPECS[modality]
