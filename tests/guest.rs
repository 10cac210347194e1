//! `guest`.
