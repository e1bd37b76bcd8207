"""The per-epoch log and its plot."""

import csv
import io
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cos_cli.files.atomic import atomic_write, write_bytes
from cos_cli.training.validation import PRIMARY_METRICS


def write_history(history: list[dict[str, float]], csv_path: Path, plot_path: Path) -> None:
    """Write `history`, one row per epoch, as a CSV table and as curves."""
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, list(history[0]))
    writer.writeheader()
    writer.writerows({key: f"{value:.6g}" for key, value in row.items()} for row in history)
    write_bytes(csv_path, buffer.getvalue().encode())

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = {"Training": ["loss"], "Validation": [key for key in PRIMARY_METRICS if key in history[0]]}
    for axes, (title, keys) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for key in keys:
            axes.plot([row["epoch"] for row in history], [row[key] for row in history], marker=".", label=key)
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
        axes.legend()
    with atomic_write(plot_path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)
