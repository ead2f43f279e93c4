"""The classes of what ``ops`` holds."""

from tensorlite.library._namespaces import _OpNamespace
from tensorlite.library._operators import OperatorBase, OpOverload, OpOverloadPacket

__all__ = ["OpOverload", "OpOverloadPacket", "OperatorBase", "_OpNamespace"]
