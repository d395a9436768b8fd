"""The detector's one error for bad input."""


class DetectorInputError(ValueError):
    """A config, annotation or weight file cannot be used. The message says which, and why."""


class DetectorChanged(DetectorInputError):
    """The folder's detector was trained with other data or settings."""
