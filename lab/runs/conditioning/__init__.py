"""One object for each kind of extra input, which takes it from the data, or from a user, to the networks.

`base.py` holds the plain cases, `table.py` chooses, and each other file is one kind.
"""
