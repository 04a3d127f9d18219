"""Charts, robot renderings, HTML reports, run comparisons and the interactive viewer."""
