from .datasets.reading import accepted_for_known_data as settled

__all__ = ["settled"]
