"""The one path that every op takes: the public call, the modes, the plan, the kernel, and recording."""

from .operands import Operand, as_number, check_kind, result_type
from .primitives import DEPENDS_ON_VALUES, Creation, Pointwise, Primitive, Result
from .views import ViewPrimitive
