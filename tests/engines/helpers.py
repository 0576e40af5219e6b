"""Loading an engine as a job would."""

from anytween.engines.loading import load_engine
from anytween.options import EngineOptions
from anytween.progress import Reporter


def engine_for(model, device, **options):
    return load_engine(EngineOptions(model, device=device, **options), Reporter())
