"""The one error that commands and nodes show to users without a traceback."""


class UserError(Exception):
    """A fault in input or set-up. The message is one line: the cause, then what to do."""
