"""Near-duplicate detection: feature extraction, candidate generation and geometric verification."""
