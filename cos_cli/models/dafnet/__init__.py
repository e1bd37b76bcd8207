"""DAF-Net, a depth-aided segmentor (arXiv 2405.05614; equation numbers are those of v1)."""
