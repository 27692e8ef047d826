"""Branch and bound over the box of starts, with any domain that can bound a box.

A box whose bounds do not miss the targets is halved, since bounds are tighter on smaller boxes
(Wang et al., "ReluVal", 2018).
"""
