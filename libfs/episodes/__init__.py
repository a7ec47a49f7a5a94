"""Few-shot episodes: drawing them, scoring heads on them, and reporting the results."""
