"""The built-in modules. One with weights derives from `base.Layer`; others are in `stateless`."""
