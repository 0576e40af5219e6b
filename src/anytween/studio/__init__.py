"""The studio: the library's jobs as a Gradio page, served to this machine alone."""
