"""The weight file format, model names, and the Hugging Face Hub with its cache."""
