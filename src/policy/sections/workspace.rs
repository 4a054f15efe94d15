//! `[workspace]`: what lands without a yes, and how much of past runs is kept.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workspace {}
