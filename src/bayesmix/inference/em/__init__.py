"""EM: its loop, its starts, and the choice among them."""
