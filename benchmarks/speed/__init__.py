"""Speed and memory, beside other libraries' and beside the env stepped alone."""
