"""Events, packets and logs; building the C, and reaching it from Python."""
