"""The models that come with anytween. Naming them needs no torch."""

from pathlib import Path

BUNDLED = {"default": "motion", "digits": "npvp", "sparks": "diffusion"}  # and their engines
FOLDER = Path(__file__).parent.parent / "models"
