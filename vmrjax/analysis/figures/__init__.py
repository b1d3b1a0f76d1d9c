"""Pictures of labels, accuracy and answers."""
