"""A rank that ends well straight after a collective, without destroying its group."""

import sys

import stand_in  # noqa: F401

import tensorlite as tl
from tensorlite import distributed as dist

dist.init_process_group("nccl")
tl.cuda.set_device(dist.get_rank())
dist.all_reduce(tl.ones(3, device="cuda"), async_op="async" in sys.argv)
print("done", flush=True)
if "exit" in sys.argv:
    sys.exit(0)
