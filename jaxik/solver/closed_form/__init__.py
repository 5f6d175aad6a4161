"""Closed-form IK for arms of six revolute joints, or of seven with the first or last one sampled.

It applies wherever three consecutive axes meet in a point or are parallel, which `structure` recognises from the
geometry. `families` reduces each case to the `subproblems` of Paden and Kahan, as in IK-Geo (Elias and Wen, 2025). The
results are only `starts`: the search verifies each, and mends it if the geometry is slightly off.
"""
