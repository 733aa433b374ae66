"""What a model is made of, as arrays that NumPy alone can apply. `fitting` makes them."""
