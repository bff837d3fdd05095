"""How a nest of loops lies in a CPU's vector registers, and what that costs."""
