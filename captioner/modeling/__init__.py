"""The model, as the paper's equations. It reads no files.

Shapes: B images, C captions, M and N regions of the two views, T tokens, V words, H heads,
D width. Lower-case m, n and t count the rows of a packed batch, which holds no padding.
"""
