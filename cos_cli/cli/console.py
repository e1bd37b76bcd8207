"""Terminal output. Messages go to standard error, and results to standard output."""

from cos_cli.text import escape_control_characters


def print_message(message: str, style: str | None = None) -> None:
    """Print `message` to standard error, with markup disabled and control characters escaped."""
    from rich.console import Console

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    console.print(escape_control_characters(message, multiline=True), style=style)


def print_result(line: str) -> None:
    """Print `line` to standard output, with control characters escaped."""
    print(escape_control_characters(line), flush=True)
