"""One step and one loop, for every device, command and activation."""
