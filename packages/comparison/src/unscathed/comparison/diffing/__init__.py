"""Comparing two sets of named tensors: pair them, judge each pair, and report."""
