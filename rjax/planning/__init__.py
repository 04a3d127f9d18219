"""`rjax plan`: model-based control without a policy."""
