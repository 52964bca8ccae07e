"""Pretrained encoders behind one interface each for images and for text."""
