"""The dual solver: block coordinate ascent, with a proximal step on the coordinator."""
