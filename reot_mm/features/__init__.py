"""A frozen pretrained backbone: its cache of features, and its low-rank adapters."""
