"""What measurements need beyond a good picture, around any engine.

`engine` wraps an engine, and draws on `holes` for no-data, `totals` for conservation and `labels`
for values that must not be mixed.
"""
