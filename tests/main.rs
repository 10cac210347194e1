//! End-to-end tests: each one drives the `toolcell` binary against the real kernel.
//!
//! Run them with `tests/run`, which installs what they need. [`support`] is the harness.

#![cfg(test)]

mod support;

mod apt;
mod conda;
mod diff;
mod digest;
mod downloads;
mod editing;
mod environment;
mod exit_codes;
mod flake;
mod gc;
mod learn;
mod lock;
mod main_job;
mod manifest;
mod mounts;
mod npm;
mod presentation;
mod promises;
mod pypi;
mod real_tools;
mod recipes;
mod signals;
mod stdio;
mod store;
mod toolset;
mod trust;
mod workspace;
