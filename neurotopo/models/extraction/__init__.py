"""Recording a network's responses to images."""
