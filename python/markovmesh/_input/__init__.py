"""The one door for images, lists and axes."""
