"""A table of images to rows of features, through the cache and a runner."""
