"""From a segment of experience to new weights, as pure functions: on-policy and off-policy."""
