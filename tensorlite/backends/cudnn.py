"""PyTorch's cuDNN flags. As in PyTorch, they have no bearing on the CPU."""

enabled = True
deterministic = False
benchmark = False
allow_tf32 = True
