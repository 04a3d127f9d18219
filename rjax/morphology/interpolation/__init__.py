"""θ(α): the parameters of the union between the source (α = 0) and the target (α = 1)."""
