//! `dev_env`.
