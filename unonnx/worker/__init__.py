"""One job from start to end, and the two runners that call it."""
