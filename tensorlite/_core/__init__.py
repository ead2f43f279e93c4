"""The tensor, its memory and the tape."""

# The core imports no op, but summing gradients and writing through views need a few. These are all the members of
# Tensor that it uses and does not define. ``_operations`` and ``sparse`` attach them.
ATTACHED_FROM_ABOVE = (
    "_copy_in_order", "_plus", "add_", "clone", "detach", "layout", "new_ones", "sparse_mask",
    "sum_to_size", "to", "to_dense", "view_as", "zero_",
)  # fmt: skip
