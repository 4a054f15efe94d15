//! What becomes of a run's changes: they land, or are held for a yes, and can be undone.
//!
//! A staged run's changes come from the overlay (`upper`), a live run's from two snapshots
//! (`snapshot`). Either way they become one `record`, with both versions of every file in the
//! `store`. `classify` says which need a yes. From then on, landing, putting back, `apply` and
//! `undo` are one operation: the `ledger` writes the steps to a journal, and the `mover` makes them.

mod classify;
mod descent;
mod diff;
mod files;
mod gather;
mod ledger;
mod live;
mod mover;
mod node;
mod output;
mod past;
mod pending;
mod place;
mod prompt;
mod prune;
mod record;
mod recovery;
mod report;
mod repository;
mod snapshot;
mod store;
mod stored;
mod upper;
mod work;

pub use diff::{Form, unified_diff};
pub use past::Past;
pub use pending::{Flags, Pending};
pub use recovery::{abandon, needs_recovery, recover};
pub use report::Outcome;
