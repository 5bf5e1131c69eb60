"""CSR and row-sparse arrays, and the operators' forms for them."""
