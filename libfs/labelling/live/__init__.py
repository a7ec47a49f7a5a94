"""`libfs label`: a page on which a person labels images while the model learns."""
