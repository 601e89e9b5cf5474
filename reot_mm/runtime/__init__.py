"""mmengine plumbing: configs, hooks, launching and checkpoints."""
