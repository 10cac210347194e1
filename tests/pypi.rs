//! The pypi source.
