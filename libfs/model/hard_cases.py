"""Which labelled images libfs chose."""

from libfs.data.statuses import chosen_by_libfs

__all__ = ["chosen_by_libfs"]
