"""The live viewer: its loop, what its page shows, and the page's controls."""
