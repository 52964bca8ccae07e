"""`kallos rate`: a page that asks for ratings, the table that they go to, and the live model."""
