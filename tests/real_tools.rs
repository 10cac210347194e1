//! Real work with real tools.
