//! The tables of the configuration that are settings, not rules.
//!
//! Config files merge key by key: the later value wins, and lists are joined. A project's file
//! contributes only once it is trusted.

pub mod approvals;
pub mod cage;
pub mod log;
pub mod map;
pub mod mcp;
pub mod network;
pub mod workspace;

#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize, serde::Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sections {
    pub approvals: approvals::Approvals,
    pub cage: cage::CageSettings,
    pub log: log::Log,
    pub map: map::Map,
    pub mcp: mcp::Mcp,
    pub network: network::Network,
    pub workspace: workspace::Workspace,
}
