//! From a refusal of the kernel to its likely cause, and the fix.

use std::io;
use std::path::Path;

use anyhow::anyhow;

use super::container::{Container, Need};

/// What this machine says about user namespaces.
#[derive(Default)]
struct Signs {
    apparmor_restricts: bool,
    switched_off: bool,
    none_allowed: bool,
    in_cage: bool,
    filtered: bool,
    container: Option<Container>,
    is_powerless_root: bool,
    has_containers_apparmor: bool,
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
            container: Container::around_this(),
            is_powerless_root: rustix::process::geteuid().is_root()
                && !crate::sys::process::is_privileged(),
            has_containers_apparmor: [
                "docker-default",
                "containers-default",
                "cri-containerd",
                "crio-default",
            ]
            .iter()
            .any(|name| text("/proc/self/attr/current").starts_with(name)),
        }
    }

    fn advice(&self) -> String {
        let fix = |need| self.container.unwrap_or(Container::Docker).fix(need);
        let advice = if self.in_cage {
            "This is already a blindado cage, and cages do not nest."
        } else if self.is_powerless_root {
            return format!(
                "Root lacks CAP_SYS_ADMIN here, which an ordinary user does not need. {}",
                fix(Need::OrdinaryUser)
            );
        } else if self.none_allowed {
            "User namespaces are switched off. Fix: sudo sysctl -w user.max_user_namespaces=15000"
        } else if self.switched_off {
            "User namespaces are reserved for root. Fix: sudo sysctl -w kernel.unprivileged_userns_clone=1"
        } else if self.filtered {
            return format!(
                "A seccomp filter, such as Docker's default one, forbids them. {}",
                fix(Need::Seccomp)
            );
        } else if self.apparmor_restricts {
            "AppArmor restricts user namespaces, as on Ubuntu 24.04 and later. Fix: \
             `sudo \"$(command -v blindado)\" setup` installs a profile for /usr/local/bin/blindado; then \
             run that copy."
        } else {
            "Either a limit in /proc/sys/user is used up, or a chroot, container or security module \
             forbids them. Fix: raise the limit, or run blindado outside it."
        };
        advice.into()
    }
}

pub fn namespaces(error: io::Error) -> anyhow::Error {
    anyhow!(
        "cannot make the cage's namespaces: {error}\n{}",
        Signs::read().advice()
    )
}

/// For the first mounts of a cage.
pub fn mounts(error: anyhow::Error) -> anyhow::Error {
    let signs = Signs::read();
    let (cause, need) = match signs.container {
        Some(_) if signs.has_containers_apparmor => (
            "The container's AppArmor profile forbids mounts.",
            Need::AppArmor,
        ),
        Some(_) if !signs.apparmor_restricts => (
            "The container's seccomp filter forbids mounts.",
            Need::Seccomp,
        ),
        _ => return error,
    };
    anyhow!("{error:#}\n{cause} {}", fix(need))
}

pub fn proc(error: io::Error) -> anyhow::Error {
    anyhow!(
        "{error}\nParts of this machine's /proc are masked, as in a container. {}",
        fix(Need::WholeProc)
    )
}

/// A live view mounts each draft in the running cage.
pub fn check_remounts() -> anyhow::Result<()> {
    // With a file that is no namespace, the call fails in another way if it is allowed.
    let null = std::fs::File::open("/dev/null")?;
    match rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(&null), None) {
        Err(rustix::io::Errno::PERM | rustix::io::Errno::NOSYS) => Err(anyhow!(
            "a seccomp filter forbids setns, which the live view needs; --staged and --branch work. {}",
            fix(Need::Seccomp)
        )),
        _ => Ok(()),
    }
}

fn fix(need: Need) -> String {
    Container::around_this()
        .unwrap_or(Container::Docker)
        .fix(need)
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
