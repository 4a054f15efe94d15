//! What becomes of a run's changes: they land, or are held for a yes, and can be undone.
//!
//! A staged run's changes come from the overlay (`upper`), a live run's from its `journal`. Either
//! way they become one `record`, with both versions of every file in the `store`. `classify` says
//! which need a yes. From then on, landing, putting back, `apply` and `undo` are one operation: the
//! `ledger` writes the steps down, and the `mover` makes them. A repository's refs and index are no
//! files to it: `git` judges and moves those.

mod aside;
mod attributes;
mod automatic;
mod classify;
pub mod databases;
mod descent;
mod diff;
mod files;
mod gather;
pub mod git;
mod journal;
mod ledger;
mod merge;
mod mover;
mod node;
mod output;
mod pack;
mod past;
mod pending;
mod place;
mod prompt;
mod prune;
mod record;
mod recovery;
mod released;
mod report;
mod repository;
mod snapshot;
mod stat;
mod store;
pub mod stored;
mod upper;
mod users;
mod work;
mod written;

pub use diff::{Form, changed_lines, unified_diff};
pub use files::Files;
pub use journal::{Draft, Recorder, Step, drafts as drafts_folder};
pub use node::{Body, Node, Time};
pub use pack::in_memory;
pub use past::Past;
pub use pending::{Flags, Pending};
pub use recovery::{abandon, has_running, needs_recovery, recover};
pub use report::{Outcome, lines as held_lines, waiting_in};
pub use store::Store;
pub use written::Written;
