"""Directory names that public datasets and annotation tools use, grouped by role."""

import re

# The canonical name of each role, followed by its aliases. All are lowercase.
DIRECTORY_ALIASES = {
    "images": ("images", "image", "imgs", "img", "jpegimages", "rgb", "frame", "frames", "vi", "visible"),
    "masks": ("masks", "mask", "gt", "gts", "gt_object", "groundtruth", "ground_truth"),
    "depth": ("depth", "depths"),
    "infrared": ("infrared", "ir", "thermal"),
    "dolp": ("dolp",),
    "edges": ("edges", "edge", "gt_edge"),
}
# Directories of class-id masks. A sibling directory of binary masks takes precedence over them.
CLASS_MASK_DIRECTORIES = ("segmentationclass", "segmentation_labels")
SPLIT_PATTERN = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?)\d*", re.IGNORECASE)

_ROLE_BY_NAME = {
    **{alias: role for role, aliases in DIRECTORY_ALIASES.items() for alias in aliases},
    **dict.fromkeys(CLASS_MASK_DIRECTORIES, "masks"),
}


def get_directory_role(name: str) -> str | None:
    """Return the `DIRECTORY_ALIASES` key for the directory `name` (case-insensitive), or None."""
    return _ROLE_BY_NAME.get(name.lower())
