"""Running other programs: child processes, their environment, and Cargo."""
