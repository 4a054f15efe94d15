//! `[log]`: where else a run's records go.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// Copy each record to the systemd journal.
    pub journal: bool,
}
