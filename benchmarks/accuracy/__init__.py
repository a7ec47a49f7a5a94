"""How often libfs is right, and how well it knows."""
