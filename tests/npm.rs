//! The npm source.
