"""The names that only have to exist, by their module under ``torch``.

A name belongs here if a library imports it, or tests against it, on the way to work that does not need it. Libraries
also probe with ``hasattr`` to choose a faster path, so a name that is only probed for must stay out.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class Names(NamedTuple):
    """The placeholders of one module. Each string is a list of names."""

    classes: str = ""  # making an instance raises
    functions: str = ""  # calling one raises
    settings: str = ""  # classes whose instances hold their arguments, and do nothing
    decorators: str = ""  # ``@name(...)`` would register with something unsupported, and so changes nothing
    enums: Mapping[str, str] = {}
    constants: Mapping[str, Any] = {}


_SHARDING_ENUMS = {
    "BackwardPrefetch": "BACKWARD_PRE BACKWARD_POST",
    "ShardingStrategy": "FULL_SHARD SHARD_GRAD_OP NO_SHARD HYBRID_SHARD _HYBRID_SHARD_ZERO2",
    "StateDictType": "FULL_STATE_DICT LOCAL_STATE_DICT SHARDED_STATE_DICT",
}
_SHARDING_SETTINGS = """
    CPUOffload MixedPrecision FullStateDictConfig FullOptimStateDictConfig ShardedStateDictConfig
    ShardedOptimStateDictConfig LocalStateDictConfig
"""
_SHARDING_POLICIES = "CPUOffloadPolicy MixedPrecisionPolicy OffloadPolicy"
_PLACEMENTS = "Partial Replicate Shard"
_DTENSOR = Names(
    classes="DTensor DeviceMesh Placement", functions="distribute_module distribute_tensor", settings=_PLACEMENTS
)
_QUANTIZATION = Names(
    classes="DeQuantStub FakeQuantize QConfig QuantStub QuantWrapper",
    functions="""
        convert fuse_modules get_default_qat_qconfig get_default_qconfig prepare prepare_qat quantize_dynamic
    """,
)
_OPERATOR_TAGS = """
    core cudagraph_unsafe data_dependent_output dynamic_output_shape flexible_layout inplace inplace_view
    needs_contiguous_strides needs_exact_strides needs_fixed_stride_order nondeterministic_bitwise
    nondeterministic_seeded pointwise pt2_compliant_tag reduction
"""

TABLE = {
    # Compiling and exporting
    "": Names(
        classes="Event PyTorchFileReader ScriptModule Stream SymBool SymFloat SymInt", enums={"Tag": _OPERATOR_TAGS}
    ),
    "_C": Names(classes="Graph Node ScriptFunction ScriptModule Value"),
    "_C._distributed_c10d": Names(classes="Reducer"),
    "_dynamo": Names(classes="OptimizedModule", functions="explain export"),
    "_dynamo.eval_frame": Names(classes="OptimizedModule"),
    "_higher_order_ops.associative_scan": Names(functions="associative_scan"),
    "_subclasses": Names(classes="FakeTensor FakeTensorMode"),
    "_subclasses.fake_tensor": Names(classes="FakeTensor FakeTensorMode"),
    "cuda": Names(classes="CUDAGraph StreamContext graph", functions="graph_pool_handle make_graphed_callables"),
    "export": Names(classes="Dim ExportedProgram", functions="export load save"),
    "onnx": Names(classes="ONNXProgram", decorators="register_custom_op_symbolic"),
    "onnx.operators": Names(functions="shape_as_tensor"),
    "onnx.symbolic_helper": Names(decorators="parse_args"),
    "onnx.symbolic_opset9": Names(functions="masked_fill softmax"),
    "onnx.symbolic_opset11": Names(functions="select squeeze unsqueeze"),
    "nn.utils._per_sample_grad": Names(functions="call_for_per_sample_grads"),
    "utils._python_dispatch": Names(classes="TorchDispatchMode", functions="return_and_correct_aliasing"),
    "utils.cpp_extension": Names(classes="BuildExtension", functions="CUDAExtension CppExtension load load_inline"),
    # Intel's GPUs
    "xpu": Names(functions="max_memory_allocated memory_allocated reset_peak_memory_stats synchronize"),
    # Flex attention
    "nn.attention.flex_attention": Names(
        classes="AuxRequest BlockMask",
        functions="and_masks create_block_mask create_mask flex_attention or_masks",
        constants={"_DEFAULT_SPARSE_BLOCK_SIZE": 128},
    ),
    # Quantization
    "ao.nn.quantized": Names(classes="FloatFunctional"),
    "ao.quantization": _QUANTIZATION,
    "nn.quantized": Names(classes="FloatFunctional"),
    "quantization": _QUANTIZATION,
    # Data pipes
    "utils.data": Names(classes="IterDataPipe MapDataPipe", decorators="functional_datapipe"),
    "utils.data.datapipes.iter": Names(classes="Batcher"),
    "utils.data.datapipes.iter.combinatorics": Names(classes="ShufflerIterDataPipe"),
    # Sharded tensors and models
    "distributed": Names(
        classes="DeviceMesh FileStore P2POp PrefixStore Store TCPStore",
        functions="all_to_all all_to_all_single batch_isend_irecv init_device_mesh",
    ),
    "distributed._composable.fsdp": Names(classes="FSDPModule", functions="fully_shard", settings=_SHARDING_POLICIES),
    "distributed._functional_collectives": Names(
        classes="AsyncCollectiveTensor",
        functions="all_gather_tensor all_to_all_single all_to_all_single_autograd permute_tensor wait_tensor",
    ),
    "distributed._tensor": _DTENSOR,
    "distributed.checkpoint": Names(classes="FileSystemReader FileSystemWriter", functions="load save"),
    "distributed.checkpoint.state_dict": Names(
        functions="get_model_state_dict get_optimizer_state_dict set_model_state_dict set_optimizer_state_dict",
        settings="StateDictOptions",
    ),
    "distributed.device_mesh": Names(classes="DeviceMesh", functions="init_device_mesh"),
    "distributed.fsdp": Names(
        classes="FSDPModule FullyShardedDataParallel",
        functions="fully_shard register_fsdp_forward_method",
        settings=f"{_SHARDING_SETTINGS} {_SHARDING_POLICIES}",
        enums=_SHARDING_ENUMS,
    ),
    "distributed.fsdp.api": Names(settings=_SHARDING_SETTINGS, enums=_SHARDING_ENUMS),
    "distributed.fsdp.fully_sharded_data_parallel": Names(
        classes="FullyShardedDataParallel", settings=_SHARDING_SETTINGS, enums=_SHARDING_ENUMS
    ),
    "distributed.fsdp.sharded_grad_scaler": Names(classes="ShardedGradScaler"),
    "distributed.fsdp.wrap": Names(
        classes="ModuleWrapPolicy",
        functions="enable_wrap lambda_auto_wrap_policy size_based_auto_wrap_policy transformer_auto_wrap_policy wrap",
    ),
    "distributed.tensor": _DTENSOR,
    "distributed.tensor._utils": Names(functions="compute_local_shape_and_global_offset"),
    "distributed.tensor.parallel": Names(
        functions="parallelize_module", settings="ColwiseParallel RowwiseParallel SequenceParallel"
    ),
    "distributed.tensor.placement_types": Names(classes="Placement", settings=f"{_PLACEMENTS} _StridedShard"),
    # Other ways to train on several processes
    "distributed.algorithms.ddp_comm_hooks.default_hooks": Names(
        functions="bf16_compress_hook bf16_compress_wrapper fp16_compress_hook fp16_compress_wrapper"
    ),
    "distributed.algorithms.ddp_comm_hooks.post_localSGD_hook": Names(classes="PostLocalSGDState"),
    "distributed.algorithms.ddp_comm_hooks.powerSGD_hook": Names(
        classes="PowerSGDState", functions="batched_powerSGD_hook powerSGD_hook"
    ),
    "distributed.algorithms.join": Names(classes="Join JoinHook Joinable"),
    "distributed.launcher.api": Names(classes="LaunchConfig elastic_launch"),
    "distributed.optim": Names(classes="DistributedOptimizer PostLocalSGDOptimizer ZeroRedundancyOptimizer"),
    "distributed.rpc": Names(classes="RRef TensorPipeRpcBackendOptions", functions="init_rpc rpc_async rpc_sync"),
    # Several GPUs in one process
    "nn.parallel.scatter_gather": Names(functions="gather scatter scatter_kwargs"),
}
