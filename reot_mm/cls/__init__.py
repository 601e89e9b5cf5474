"""Image classification, on MMPreTrain. Importing this folder imports none of it."""
