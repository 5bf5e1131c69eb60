"""Products in bfloat16, int8 and int4, and the weights that ask for them."""
