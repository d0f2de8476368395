"""Limits on the estimators' parameters, which the command's options share."""

from .. import _native

MAX_STATES = _native.MAX_STATES
MAX_TEXTURE_SCALE = 128
