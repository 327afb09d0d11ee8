"""The maths and the stored formats, on NumPy alone. Nothing here imports the rest of rto_tf."""
