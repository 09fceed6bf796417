"""Turn what earlier releases stored into today's form, so that other code knows only today's."""
