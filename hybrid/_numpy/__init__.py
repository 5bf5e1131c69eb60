"""`mx.np`: its array and its symbol, and the functions that choose an operator for them."""
