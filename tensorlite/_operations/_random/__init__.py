"""Sampling. ``samplers`` has the public ops, and the others draw for them from each kind of stream."""

from . import samplers as samplers
