"""The CPAG paper's protocols: samplers set against each other on a model's own videos."""
