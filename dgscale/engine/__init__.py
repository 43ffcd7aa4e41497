"""Process groups, the engines that turn losses into updates, and checkpoints."""
