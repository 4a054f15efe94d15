//! What becomes of a run's changes, in both views: what lands, what is held, and undoing it.

#[path = "../support/mod.rs"]
mod support;

mod accidents;
mod common;
mod conflicts;
mod git;
mod held;
mod keeping;
mod landing;
mod prompt;
mod random;
