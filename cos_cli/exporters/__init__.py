"""Export formats for segmentation results."""
