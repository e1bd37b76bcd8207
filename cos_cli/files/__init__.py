"""File discovery, dataset layouts, pairing, atomic writes and overwrite protection."""
