"""Settings: their defaults, parsers and help, and the recipes and files that they come from."""

from .train import Config as Config
from .train import Resolved as Resolved
