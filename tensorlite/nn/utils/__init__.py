"""Tools for working with layers."""
