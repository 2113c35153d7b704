class InputError(ValueError):
    """Something that the user can put right. The message names the cause and is shown as it is."""


class ModelUnavailable(InputError):
    """A model that can't be found or downloaded."""


class Busy(InputError):
    """Nothing is wrong with the request, and it may well work later."""


class Paused(Busy):
    """A job that can go on from where it stopped, once the visitor asks again."""
