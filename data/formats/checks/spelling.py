"""An earlier name."""

from .labels import decoding_problems

question_decoding = decoding_problems
