//! `learn`.
