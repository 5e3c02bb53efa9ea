"""The core graph that the front end builds and both back ends print."""
