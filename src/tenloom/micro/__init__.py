"""Models as plain C for microcontrollers, and the boards that run them."""
