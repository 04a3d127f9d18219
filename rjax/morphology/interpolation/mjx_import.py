"""Imports MJX without its message that Warp, an optional dependency, is missing."""

import contextlib

with contextlib.redirect_stdout(None):
    from mujoco import mjx

__all__ = ["mjx"]
