"""What follows from an estimate: errors, intervals, fit statistics and predictions."""
