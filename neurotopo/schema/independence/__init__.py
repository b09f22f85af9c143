"""Which images are independent, and so how to split, scramble and resample them."""
