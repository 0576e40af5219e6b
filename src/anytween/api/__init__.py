"""The public functions and the lazy clip."""
