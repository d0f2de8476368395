"""What the user has said about the axes and the channels of their images."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, Self

from .. import _io
from .._io import Channels

ChannelAxis = int | Literal["auto"] | None


@dataclass(frozen=True)
class ReadOptions:
    channel_axis: ChannelAxis = "auto"
    axes: str | None = None
    channel: Channels = None
    #: Whether a time-lapse that fades steadily is brought back to its first brightness.
    undoes_bleaching: bool = True

    def __post_init__(self) -> None:
        axis = self.channel_axis
        if not (axis is None or isinstance(axis, Integral) or axis == "auto"):
            raise ValueError(f"channel_axis is {axis!r}; use an axis, None or 'auto'")
        if self.axes is not None:
            object.__setattr__(self, "axes", _io.checked_axes(self.axes))
            if axis != "auto":
                raise ValueError(f"axes={self.axes} names every axis, so leave out channel_axis")

    @classmethod
    def of(cls, model: Any) -> Self:
        """An estimator's parameters."""
        shading = getattr(model, "shading", True)
        return cls(model.channel_axis, model.axes, getattr(model, "channel", None), bool(shading))


#: The options, or `channel_axis` alone.
Reading = ReadOptions | ChannelAxis


def as_options(reading: Reading) -> ReadOptions:
    return reading if isinstance(reading, ReadOptions) else ReadOptions(reading)
