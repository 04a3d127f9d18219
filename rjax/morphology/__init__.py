"""Robot models: loading, joint matching, the union of two robots, and its interpolation θ(α)."""
