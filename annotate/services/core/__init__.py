"""Infrastructure for every service: database primitives and the job queue."""
