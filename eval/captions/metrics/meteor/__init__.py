"""METEOR 1.5 (Denkowski and Lavie 2014) for English, as `meteor-1.5.jar -l en -norm` computes it.

All pairs of a batch are matched and aligned together, in arrays.
"""
