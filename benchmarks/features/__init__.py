"""Every feature, on shapes of data that nothing was tuned on, and through every interface."""
