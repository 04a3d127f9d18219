"""CPU count and XLA compiler options."""

# For a program that runs once or mostly waits for C MuJoCo. It cuts compile time to a third.
FAST_COMPILE_OPTIONS = {"xla_backend_optimization_level": 0}
# For CPU programs that are dominated by matrix products.
WIDE_VECTOR_OPTIONS = {"xla_cpu_prefer_vector_width": 512}


def get_cpu_count() -> int:
    """Returns the number of CPUs that the affinity mask and a container's CPU quota allow."""
    import joblib  # slow to import

    return joblib.cpu_count()
