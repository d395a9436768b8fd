"""The special tokens. They have the first ids in every vocabulary."""

PAD, START, END, UNKNOWN = range(4)
SPECIALS = ("<pad>", "<start>", "<end>", "<unk>")
