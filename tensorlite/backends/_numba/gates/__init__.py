"""The kernels that the backend offers, each of which is a gate.

A gate sends small arrays and other dtypes on to NumPy, and otherwise imports the module that holds the compiled
version, and numba with it. That runs only if the arguments meet its contract.
"""

# A gate needs its kernel to have been named, and these modules are otherwise loaded on first use.
from ..._kernels import attention, comparisons, grids, recurrent, rejection, resampling, sample_norm, special

# isort: split
from . import conv, folds, indexing, layers, maps, products
