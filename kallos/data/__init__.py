"""What models read: images, comments and ratings, and the rows that hold them. No torch."""
