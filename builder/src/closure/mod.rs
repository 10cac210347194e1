//! A closure as a value: which bytes lie at which paths.

mod assemble;
mod listing;

pub(crate) use assemble::assemble;
pub(crate) use listing::{Blob, Item, Listing};
