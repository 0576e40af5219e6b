"""Jobs decide which frames to show an engine and which times to ask for."""
