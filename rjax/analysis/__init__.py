"""`rjax analyze`: the α at which a policy fails, and the parameter groups that cause it."""
