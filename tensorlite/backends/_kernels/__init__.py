"""The named kernels, each with a portable definition in array API calls alone."""

from .activations import relu, relu_grad, sigmoid, sigmoid_grad, tanh, tanh_grad
from .checks import Complaint, checked_index, require
from .conv import Window, conv, conv_input_grad, conv_weight_grad
from .elementwise import add, divide, make_complex, multiply, rsqrt, subtract, where
from .fourier import fft
from .indexing import fold_into, gather, index_bounds, nonzero, replace_strided, scatter
from .losses import label_spread, label_total
from .memory import (
    assign,
    cast,
    clone,
    concat,
    copy,
    empty,
    from_host,
    full,
    scalar,
    to_host,
    transfer,
    zeros,
)
from .norm import (
    batch_moments,
    batch_norm,
    batch_norm_grad,
    batch_summary,
    log_softmax,
    log_softmax_grad,
    softmax,
    softmax_grad,
)
from .optim import adam_step, sgd_step, step_all
from .pooling import max_pool, max_pool_grad, sum_pool
from .products import linear, matmul
from .random import Key, dropout, integers, normal, permutation, uniform
from .reduction import arg_extreme, argsort, cumsum, extreme, integer_sum, mean, product, sum, sum_of_squares
from .spans import Spans
from .sparse import sampled_product, sort_keys, spmm, union
