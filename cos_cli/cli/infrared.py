"""`cos infrared`."""

from pathlib import Path

from cos_cli.cli import options
from cos_cli.cli.summary import handle_interrupts, print_summary_and_exit


def infrared(
    sources: options.Sources,
    output: options.OutputDirectory = Path("infrared"),
    weights: options.Weights = None,
    map_format: options.Format = options.MapFormat.PNG8,
    previews: options.Previews = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    batch_size: options.BatchSize = None,
    force: options.Force = False,
) -> None:
    """Estimate a pseudo-infrared map for each image. The values are not temperatures.

    Example: cos infrared ./imgs -o infrared --previews infrared-previews
    """
    with handle_interrupts():
        from cos_cli.inference.map_folder import infrared_folder

        summary = infrared_folder(
            sources,
            output,
            map_format=map_format.value,
            previews=previews,
            force=force,
            batch_size=batch_size,
            weights=weights,
            device=device,
            precision=precision,
        )
    print_summary_and_exit(summary, f"Pseudo-infrared maps (estimates, not temperatures): {output}")
