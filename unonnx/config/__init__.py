"""How the operator sets the service up: its settings and its log."""
