//! The host as it is, with a root's files laid over it.
