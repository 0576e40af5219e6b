"""Training a model of any engine: choosing its recipe and data, running Lightning, validating."""
