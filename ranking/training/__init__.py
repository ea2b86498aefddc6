"""Training loops and samplers that several models share."""
