"""The jobs in a browser: a thin layer over the library."""
