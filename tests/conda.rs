//! The conda source.
