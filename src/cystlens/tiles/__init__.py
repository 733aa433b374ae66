"""From an open image to the tiles that a network sees."""
