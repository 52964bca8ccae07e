"""From ratings and images, as people have them, to a data set."""
