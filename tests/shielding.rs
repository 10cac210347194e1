//! `shielding`.
