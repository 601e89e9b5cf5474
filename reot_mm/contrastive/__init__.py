"""Contrastive pre-training and its probes, on MMPreTrain. Importing this folder imports none."""
