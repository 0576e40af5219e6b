"""An evaluation as a page: its tables, curves and animations."""
