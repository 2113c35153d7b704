"""The errors that a user sees as a sentence, with no traceback."""


class InputError(ValueError):
    """The user can put this right. The message names the cause, and is shown as it is."""


class ModelUnavailable(InputError):
    """The model can't be found or downloaded."""


class TooLong(InputError):
    """A prompt and its answer would not fit the model."""


class ServerFault(InputError):
    """A job has failed through no fault of its input. The log has the cause."""


class Busy(InputError):
    """Nothing is wrong with the request, and it may well work later."""


class Paused(Busy):
    """The job has stopped, and can go on from there once the visitor asks again."""
