"""The errors and warnings that gpuclust defines."""


class DeviceError(RuntimeError):
    """The requested GPU cannot be used, or gave a wrong answer in its self-check."""


class DegenerateClusteringWarning(UserWarning):
    """The result is correct but unlikely to be useful. The message says what to try."""
