"""`reot rebalance`: folds a correction for class bias into a checkpoint's last biases."""
