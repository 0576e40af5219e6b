"""The samplers' latents, put back in order."""

from anytween.engines.ordering import in_order

__all__ = ["in_order"]
