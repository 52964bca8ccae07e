"""Data in storage: the data set format, the feature cache, and image files."""
