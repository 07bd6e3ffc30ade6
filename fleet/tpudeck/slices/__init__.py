"""Create, change and delete slices, with what that means for their runs."""
