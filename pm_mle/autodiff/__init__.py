"""An interpreter of PyTensor graphs, with their derivatives."""
