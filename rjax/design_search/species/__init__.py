"""Robot designs as trees of limbs: their representation, mutation and compilation."""
