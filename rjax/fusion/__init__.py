"""`rjax fuse`: trains one policy on top of several frozen policies."""
