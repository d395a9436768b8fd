"""The one loader of Hugging Face and timm models, and their identity."""
