"""The errors that users meet."""


class InputError(ValueError):
    """Bad input or setup. The message is one line that names the file, the location and the cause."""


class CalculationError(RuntimeError):
    """A calculation gave no trustworthy energy. The message is the reason that users are shown."""
