"""The geometry of a sliding window, shared by convolution and pooling."""

from dataclasses import dataclass

from hybrid_ir.extents import falls_short
from hybrid_ir.types import Shape, ShapeError


@dataclass(frozen=True)
class Window:
    """One entry per spatial axis. `low` and `high` are the padding before and after the data."""

    size: Shape
    stride: Shape
    dilation: Shape
    low: Shape
    high: Shape

    def __post_init__(self) -> None:
        if any(len(part) != self.rank for part in (self.stride, self.dilation, self.low, self.high)):
            raise ShapeError(
                f"kernel {self.size}, stride {self.stride}, dilation {self.dilation} and padding {self.low}"
                " must have one entry per spatial axis"
            )
        # Only the padding after the data may vary.
        for name in ("size", "stride", "dilation", "low"):
            object.__setattr__(self, name, tuple(map(int, getattr(self, name))))
        has_negative_padding = any(falls_short(width, 0) for width in self.low + self.high)
        if min(self.size + self.stride + self.dilation, default=1) < 1 or has_negative_padding:
            raise ShapeError(
                f"kernel {self.size}, stride {self.stride} and dilation {self.dilation} must be positive,"
                f" and padding {self.low} must not be negative"
            )

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def span(self) -> Shape:
        """How many input positions one window reaches across."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilation, strict=True))

    def padded(self, extents: Shape) -> Shape:
        if len(extents) != self.rank:
            raise ShapeError(f"kernel {self.size} does not match the spatial shape {extents}")
        return tuple(map(sum, zip(extents, self.low, self.high, strict=True)))

    def positions(self, extents: Shape) -> Shape:
        """How many windows fit along each axis of an input with these spatial extents."""
        padded = self.padded(extents)
        if any(map(falls_short, padded, self.span)):
            raise ShapeError(f"kernel {self.span} is larger than the padded input {padded}")
        return tuple(
            (extent - span) // stride + 1 for extent, span, stride in zip(padded, self.span, self.stride, strict=True)
        )
