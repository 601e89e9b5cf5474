"""`reot demo`: a long-tailed instance segmentation task that needs no download."""
