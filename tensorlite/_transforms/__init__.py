"""The modes that change what ops compute: batching for ``vmap``, and tangents for forward-mode differentiation."""
