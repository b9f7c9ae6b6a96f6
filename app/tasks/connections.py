from .base import overrides as is_users

__all__ = ["is_users"]
