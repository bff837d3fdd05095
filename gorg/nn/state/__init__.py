"""What a module holds, and how that is found, named, copied, loaded and saved.

All of it works on `base.BaseModule`, so `Module` can offer it as methods.
"""
