"""Turns a PyTorch function into a scalar region, and recognizes one that was seen before."""

from .fingerprint import fingerprint
from .tracer import trace

__all__ = ["fingerprint", "trace"]
