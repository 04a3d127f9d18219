"""`rjax sweep`: grid and random searches over the options of a transfer."""
