"""`reot demo`: a long-tailed instance segmentation family that needs no download."""
