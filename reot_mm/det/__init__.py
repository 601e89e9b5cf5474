"""Detection and instance segmentation, on MMDetection. Importing this folder imports none."""
