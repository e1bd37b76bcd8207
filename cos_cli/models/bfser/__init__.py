"""BFSer, the two-stream segmentor of MultiCOS (arXiv 2502.14471; equation numbers are those of v2)."""
