"""Where and by what a program runs: the device, XLA or native code, and the way there."""
