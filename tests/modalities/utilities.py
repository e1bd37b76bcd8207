import numpy as np

from cos_cli.modalities.polarization import SONY_LAYOUT


def render_view(polarizer, dolp, aolp, peak=60000, dtype=np.uint16, shape=(16, 24)):
    """Return a constant view through a polarizer at `polarizer` degrees, by Malus's law."""
    return np.full(shape, round(peak / 2 * (1 + dolp * np.cos(2 * np.deg2rad(polarizer - aolp)))), dtype)


def render_mosaic(dolp, aolp, layout=SONY_LAYOUT, **options):
    frame = render_view(0, dolp, aolp, **options)
    for index, polarizer in enumerate(layout):
        frame[index // 2 :: 2, index % 2 :: 2] = render_view(polarizer, dolp, aolp, **options)[0, 0]
    return frame
