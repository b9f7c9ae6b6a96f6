"""How the engine fails."""


class SetupError(ValueError):
    """The engine was asked for something it cannot do. The message gives the cause and the remedy."""


class DivergedError(RuntimeError):
    """Training no longer produces finite numbers."""


class SaveError(OSError):
    """A checkpoint could not be written. The earlier ones are untouched."""


class CollectiveTimeoutError(RuntimeError):
    """Replicas or workers waited for each other too long. The devices cannot be used again in this process."""
