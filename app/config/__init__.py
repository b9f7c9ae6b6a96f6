"""Settings: their defaults, parsers and help, and the recipes and files that they come from."""

from .resolved import Resolved as Resolved
from .train import Config as Config
