"""The one path that every op takes: interception, backend choice, promotion, the kernel, and recording."""

from .operands import Operand, as_number, check_kind, result_type
from .primitives import Pointwise, Primitive, ViewPrimitive, intercept
