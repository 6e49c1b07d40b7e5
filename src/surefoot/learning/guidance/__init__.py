"""What steers any algorithm from outside it: limits, a clone to stay near, and other goals."""
