"""Ridge regression from features to voxels."""
