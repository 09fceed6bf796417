"""The experiment of Zhou, Xiao and Wu, Hierarchical Classification via Orthogonal Transfer."""
