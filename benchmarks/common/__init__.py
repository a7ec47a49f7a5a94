"""What the scripts share: timing, generated images, and the plain recipes that libfs is compared with."""
