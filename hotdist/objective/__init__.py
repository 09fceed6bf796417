"""Margins, penalties and the methods made of them."""
