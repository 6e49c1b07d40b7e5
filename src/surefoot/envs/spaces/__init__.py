"""Any fixed-size Gymnasium space, to arrays and back."""
