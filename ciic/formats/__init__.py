"""Everyone else's captions, boxes, results and features: reading, joining and writing back."""
