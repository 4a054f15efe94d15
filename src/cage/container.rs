//! The container around this process, and how each kind spells the options that a cage needs.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Docker,
    Podman,
    Kubernetes,
}

#[derive(Clone, Copy)]
pub enum Need {
    Seccomp,
    AppArmor,
    WholeProc,
    OrdinaryUser,
}

impl Container {
    /// By the files that each leaves, since a cage's init has no environment.
    pub fn around_this() -> Option<Self> {
        let signs = [
            ("/dev/termination-log", Self::Kubernetes),
            ("/run/.containerenv", Self::Podman),
            ("/.dockerenv", Self::Docker),
        ];
        signs
            .into_iter()
            .find(|(file, _)| Path::new(file).exists())
            .map(|(_, kind)| kind)
    }

    pub fn fix(self, need: Need) -> String {
        let option = match (self, need) {
            (Self::Kubernetes, Need::Seccomp) => {
                "seccompProfile: {type: Localhost, localhostProfile: blindado.json}"
            }
            (Self::Kubernetes, Need::AppArmor) => "appArmorProfile: {type: Unconfined}",
            (Self::Kubernetes, Need::WholeProc) => "procMount: Unmasked, and hostUsers: false",
            (Self::Kubernetes, Need::OrdinaryUser) => "runAsUser: 1000",
            (_, Need::Seccomp) => "--security-opt seccomp=/usr/share/blindado/seccomp.json",
            (_, Need::AppArmor) => "--security-opt apparmor=unconfined",
            (Self::Podman, Need::WholeProc) => "--security-opt 'unmask=/proc/*'",
            (Self::Docker, Need::WholeProc) => "--security-opt systempaths=unconfined",
            (_, Need::OrdinaryUser) => "--user 1000",
        };
        format!("Fix: start the {self:?} container with {option}")
    }
}
