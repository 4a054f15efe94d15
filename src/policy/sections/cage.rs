//! `[cage]`: what else the cage shows, and its limits. `run` takes each as a flag too.

use std::num::NonZeroU64;
use std::path::PathBuf;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct CageSettings {
    pub allow_socket: Vec<PathBuf>,
    pub allow_device: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<ByteSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub processes: Option<NonZeroU64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temporary_disk: Option<ByteSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caches: Option<Caches>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Caches {
    #[default]
    Host,
    Empty,
    Off,
}
