"""The user-facing exception type, and classification of library errors."""


class CosError(Exception):
    """An invalid request or input. The CLI prints the message without a traceback and exits with status 2."""


def is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a failed allocation. On CPU and MPS, torch raises RuntimeError."""
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError)
        and any(phrase in str(error) for phrase in ("out of memory", "can't allocate memory", "ALLOC_FAILED"))
    )
