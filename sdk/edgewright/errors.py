"""The refusals that users see. A message names the cause and the way out."""


class EdgeError(Exception):
    """The job failed: a check, a budget or a device."""

    exit_status = 1


class InputError(EdgeError):
    """The request cannot be taken: a bad file, option or array."""

    exit_status = 2


class UnsupportedError(InputError):
    """The model is valid, but holds something that the target cannot run."""


class NewerFormatError(InputError):
    """A later Edgewright wrote the file."""


class MisreadError(EdgeError):
    """The model, as it was read, differs from its source."""
