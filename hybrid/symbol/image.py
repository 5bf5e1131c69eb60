"""The operators of `nd.image`, on symbols."""

from hybrid._frontend.namespace import populate
from hybrid.symbol._compose import frontend as _frontend

__all__, __getattr__, __dir__ = populate(globals(), _frontend, "image")
