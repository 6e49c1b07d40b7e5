"""Finding out whether an env is fit to train on."""
