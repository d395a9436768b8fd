"""Reading, writing and locking files safely, and the limits on their contents."""
