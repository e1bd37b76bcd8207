"""The network architectures, their configuration and their presets."""
