"""Playing one skeleton's motion on another."""
