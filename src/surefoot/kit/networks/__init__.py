"""Layers, torsos and the models built from them."""
