"""detectron2's labelling, sampling and proposals for a whole batch at once.

Its own code goes photo by photo, and waits for the GPU many times for each. The results here are
the same, but for which random samples are drawn. Shapes: B photos, G true boxes, N candidates.
"""
