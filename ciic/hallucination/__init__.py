"""Invented objects in any captioner: verify, label, prevent and audit."""
