"""A skeleton: its bones, spaces and layers, and the anatomy of a biped."""
