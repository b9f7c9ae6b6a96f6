"""What can be wrong with a user's choice of model or weights."""


class ModelError(ValueError):
    """The model or its weights cannot be used. The message gives the cause and the remedy."""
