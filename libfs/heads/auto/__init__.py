"""The default head: ridge regression on a weighted sum of the blocks' kernels, helped by class names and views."""
