"""Starting, watching and ending the processes that a run owns."""
