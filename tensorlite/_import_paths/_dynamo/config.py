"""Hints about compiling. Programs may set these and others, and none changes anything."""

suppress_errors = capture_scalar_outputs = capture_dynamic_output_shape_ops = verbose = False
cache_size_limit = recompile_limit = 8
