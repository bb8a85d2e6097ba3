"""A fork server imports this last, so that the garbage collector of each fork skips all that it inherited."""

import gc

gc.freeze()
