"""The stream `speech`: getting the words of a video, storing them, and finding a moment in them."""
