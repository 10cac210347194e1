//! `terminal`.
