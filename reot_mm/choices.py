"""The values that some flags take. It imports nothing, so that ``--help`` answers at once."""

# Of the flags that decide between two readings of the data.
CHOICES = {
    "format": ("yolo", "voc", "labelme", "folders"),
    "class_level": ("outer", "inner", "both"),
    "yolo_lines": ("polygons", "keypoints"),
    "copies": ("similar", "identical", "keep"),
}
TRACKERS = ("tensorboard", "mlflow", "wandb")
