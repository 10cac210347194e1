//! Runs a command in a cell: a namespace sandbox whose root is one read-only tree.

mod spec;

pub use spec::{Access, Command, Mount, Spec};
