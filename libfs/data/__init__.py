"""Whatever a user hands over, as one table of images, labels, boxes and groups."""
