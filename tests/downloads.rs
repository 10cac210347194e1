//! The downloads source.
