from .objective import means_of  # noqa: F401
