"""Our additions to the captioner: the object penalty, consensus, plain captions and confidence."""
