"""The replay buffer, with its priorities, its images and a recurrent policy's memories."""
