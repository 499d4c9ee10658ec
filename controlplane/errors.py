"""The error for a mistake that the user can mend."""


class UserError(Exception):
    """Shown as one line, with no traceback."""
