//! From a refusal of the kernel to its likely cause, and the fix.

use std::io;
use std::path::Path;

use anyhow::anyhow;

/// What this machine says about user namespaces.
#[derive(Default)]
struct Signs {
    apparmor_restricts: bool,
    switched_off: bool,
    none_allowed: bool,
    in_cage: bool,
    filtered: bool,
}

impl Signs {
    fn read() -> Self {
        let text = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
        Self {
            apparmor_restricts: text("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
                .trim()
                == "1",
            switched_off: text("/proc/sys/kernel/unprivileged_userns_clone").trim() == "0",
            none_allowed: text("/proc/sys/user/max_user_namespaces").trim() == "0",
            in_cage: Path::new(super::base::EXECUTABLE).exists(),
            filtered: text("/proc/self/status").contains("Seccomp:\t2"),
        }
    }

    fn advice(&self) -> &'static str {
        if self.in_cage {
            "This is already a blindado cage, and cages do not nest."
        } else if self.none_allowed {
            "User namespaces are switched off. Fix: sudo sysctl -w user.max_user_namespaces=15000"
        } else if self.switched_off {
            "User namespaces are reserved for root. Fix: sudo sysctl -w kernel.unprivileged_userns_clone=1"
        } else if self.filtered {
            "A seccomp filter, such as Docker's default one, forbids them. Fix: start the container with \
             --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt \
             systempaths=unconfined, and run blindado in it as an ordinary user."
        } else if self.apparmor_restricts {
            "AppArmor restricts user namespaces, as on Ubuntu 24.04 and later. Fix: \
             `sudo \"$(command -v blindado)\" setup` installs a profile for /usr/local/bin/blindado; then \
             run that copy."
        } else {
            "Either a limit in /proc/sys/user is used up, or a chroot, container or security module \
             forbids them. Fix: raise the limit, or run blindado outside it."
        }
    }
}

pub fn namespaces(error: io::Error) -> anyhow::Error {
    anyhow!(
        "cannot make the cage's namespaces: {error}\n{}",
        Signs::read().advice()
    )
}

pub fn proc(error: io::Error) -> anyhow::Error {
    anyhow!(
        "{error}\nParts of this machine's /proc are masked, as in a container. Fix: start the container \
         with --security-opt systempaths=unconfined (Podman: unmask=ALL)."
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_gets_its_own_fix() {
        let none = Signs::default;
        assert!(
            Signs {
                apparmor_restricts: true,
                ..none()
            }
            .advice()
            .contains("setup` installs a profile")
        );
        assert!(
            Signs {
                switched_off: true,
                ..none()
            }
            .advice()
            .contains("unprivileged_userns_clone=1")
        );
        assert!(
            Signs {
                filtered: true,
                apparmor_restricts: true,
                ..none()
            }
            .advice()
            .contains("Docker")
        );
    }
}
