//! Manifest, lock and closure.
