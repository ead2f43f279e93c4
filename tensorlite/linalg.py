"""Linear algebra. Matrices are the last two dimensions of a tensor, and any before them are a batch."""

from ._api import matmul as matmul
from ._dispatch.publishing import publisher as _publisher
from ._operations._linalg import functions as _functions
from ._operations._linalg import norms as _norms
from ._operations._linalg import solvers as _solvers
from ._operations._linalg import spectra as _spectra
from .backends._kernels.linalg import LinAlgError as LinAlgError

_public = _publisher(__name__)

solve = _public(_solvers.solve)
solve_ex = _public(_solvers.solve_ex)
solve_triangular = _public(_solvers.solve_triangular)
inv = _public(_solvers.inv)
inv_ex = _public(_solvers.inv_ex)
tensorinv = _public(_solvers.tensorinv)
tensorsolve = _public(_solvers.tensorsolve)
cholesky = _public(_solvers.cholesky)
cholesky_ex = _public(_solvers.cholesky_ex)
lu = _public(_solvers.lu)
lu_factor = _public(_solvers.lu_factor)
lu_factor_ex = _public(_solvers.lu_factor_ex)
lu_solve = _public(_solvers.lu_solve)
ldl_factor = _public(_solvers.ldl_factor)
ldl_factor_ex = _public(_solvers.ldl_factor_ex)
ldl_solve = _public(_solvers.ldl_solve)

qr = _public(_spectra.qr)
householder_product = _public(_spectra.householder_product)
svd = _public(_spectra.svd)
svdvals = _public(_spectra.svdvals)
eig = _public(_spectra.eig)
eigvals = _public(_spectra.eigvals)
eigh = _public(_spectra.eigh)
eigvalsh = _public(_spectra.eigvalsh)

det = _public(_functions.det)
slogdet = _public(_functions.slogdet)
matrix_rank = _public(_functions.matrix_rank)
pinv = _public(_functions.pinv)
lstsq = _public(_functions.lstsq)
matrix_power = _public(_functions.matrix_power)
matrix_exp = _public(_functions.matrix_exp)

vector_norm = _public(_norms.vector_norm)
matrix_norm = _public(_norms.matrix_norm)
norm = _public(_norms.norm)
cond = _public(_norms.cond)

multi_dot = _public(_functions.multi_dot)
cross = _public(_functions.cross)
vecdot = _public(_functions.vecdot)
diagonal = _public(_functions.diagonal)
vander = _public(_functions.vander)
