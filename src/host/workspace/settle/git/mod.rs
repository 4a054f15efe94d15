//! Repositories, moved by their own rules.
//!
//! A `folder` is a git folder as it is, or as it would be. A `probe` asks a confined git about its
//! objects. `owners` says which commits are the owner's, and the `judge` whether a ref, an index or a
//! working file brings anything else. `shift` and `index` move them, by compare-and-swap.

mod content;
mod folder;
mod index;
mod judge;
mod owners;
mod pinned;
mod probe;
mod shift;
mod words;

pub use content::{Blob, MOST_SOUGHT, WorkTree};
pub use folder::Folder;
pub use index::shift as shift_index;
pub use judge::{Judge, Objection, check_move};
pub use owners::{Fetches, Owners, Upstream};
pub use pinned::Pinned;
pub use probe::Probe;
pub use shift::{Outcome, RefStep, Shift, forget_kept};
pub use words::{describe, in_words};

/// For an index, `packed-refs` or a table.
pub const FILE_LIMIT: u64 = 256 << 20;
