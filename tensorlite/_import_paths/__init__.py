"""Modules that exist only because PyTorch, or a pickle from an earlier release, has their import path.

This folder is on the package's ``__path__``, so ``jit.py`` here is ``tensorlite.jit``. Nothing in the library imports
them, and they import the library by its full name, which reads the same from either place.
"""
