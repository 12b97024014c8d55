"""Runs a formula in tiles of basic PyTorch ops, within a budget and with every derivative.

It serves the devices without kernels and the derivatives that no kernel has, and knows no op. A new
op gives `fold.Fold` a formula for one tile, and says which part of each array a tile meets.
"""
