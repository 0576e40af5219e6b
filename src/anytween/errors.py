"""The errors that anytween raises. Each message is one line that names the cause."""


class AnytweenError(Exception):
    """Anything that the user can put right."""


class InputError(AnytweenError):
    """The footage cannot be read, or does not suit the job."""


class OutputError(AnytweenError):
    """The result cannot be written where or how it was asked for."""


class OptionError(AnytweenError, ValueError):
    """A value is malformed or out of range."""


class ModelError(AnytweenError):
    """A model cannot be loaded, or cannot answer the request."""
