"""Gateway API objects, lowered to the model."""
