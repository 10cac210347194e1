//! What people read: progress, completions, man pages and the schema.
