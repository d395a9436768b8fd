"""Reading and writing files safely, and the limits on their contents."""
