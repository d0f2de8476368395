"""Opens saved estimators of every kind."""

from .model_files import load
from .pickles import load_pickle

__all__ = ["load", "load_pickle"]
