"""The one error and the one warning that users are meant to see."""


class InputError(ValueError):
    """Bad input. The message names the row, column or parameter, and what to do."""


class DataWarning(UserWarning):
    """Something in the data changed how it was fitted, such as a redundant column."""
