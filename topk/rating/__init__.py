"""The `rating` objective, whose score is a mean of ratings, weighted by correlations."""
