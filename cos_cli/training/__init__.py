"""The training loop, losses and augmentation."""
