"""Curvature, solvers and the influence of training cells."""
