"""Classifiers, generators, the group discriminator, and the files that models live in."""
