"""What the image readers raise."""

from rushlight.data.errors import DataError


class ImageError(DataError):
    """A file or folder cannot be read as images. The message names it and the cause."""
