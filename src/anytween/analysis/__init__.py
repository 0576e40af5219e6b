"""Facts about footage: cuts, repeats, damage and loop points."""
