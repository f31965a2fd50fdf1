"""The hot path: claiming a HIT, storing its answers, and closing a batch when it is full."""
