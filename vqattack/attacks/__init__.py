"""The attacks, with the budget and the windows that they share."""
