//! The files of an installation, and where each goes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap_complete::Shell;
use clap_mangen::Man;

use super::{File, SYSTEM_PATH};

const SERVICE: &str = include_str!("../../../packaging/systemd/blindado@.service");
const TIMER: &str = include_str!("../../../packaging/systemd/blindado@.timer");
const SYSUSERS: &str = include_str!("../../../packaging/sysusers.conf");
const APPARMOR: &str = include_str!("../../../packaging/apparmor");
const SHARED: [(&str, &str); 5] = [
    (
        "crontab",
        include_str!("../../../packaging/examples/crontab"),
    ),
    (
        "job.env",
        include_str!("../../../packaging/examples/job.env"),
    ),
    ("host.nft", include_str!("../../../nft/host.nft")),
    (
        "seccomp.json",
        include_str!("../../../packaging/containers/seccomp.json"),
    ),
    (
        "devcontainer.json",
        include_str!("../../../packaging/containers/devcontainer.json"),
    ),
];
const SCRIPTS: [(&str, &str); 2] = [
    (
        "blindado-claude",
        include_str!("../../../packaging/blindado-claude"),
    ),
    (
        "blindado-job",
        include_str!("../../../packaging/blindado-job"),
    ),
];
/// How the unit and the AppArmor profile name the program, as they stand in packaging/.
const PACKAGED: &str = "/usr/bin/blindado";
const PROFILE: &str = "/etc/apparmor.d/blindado";
/// An older AppArmor restricts no namespaces, and cannot parse the profile.
const APPARMOR_4: &str = "/etc/apparmor.d/abi/4.0";

pub enum Scope {
    /// One user's files, in their data folder. The program stays where it is.
    User,
    /// The whole machine. The program is copied, since root's units and the AppArmor profile must
    /// not name a file that a user can replace.
    System,
    /// As `System`, below this folder, with nothing activated.
    Package(PathBuf),
}

pub struct Layout {
    pub scope: Scope,
    /// The data folder for a user, and else the folder that holds bin, lib and share.
    pub base: PathBuf,
}

impl Layout {
    pub(super) fn files(&self, cli: clap::Command) -> Result<Vec<File>> {
        let own = std::env::current_exe().context("cannot find blindado's own executable")?;
        let (program, share, units) = match self.scope {
            Scope::User => (own, self.base.clone(), vec![self.base.join("systemd/user")]),
            _ => (
                self.base.join("bin/blindado"),
                self.base.join("share"),
                (["system", "user"].map(|kind| self.base.join("lib/systemd").join(kind))).into(),
            ),
        };
        let named = |text: &str| Ok::<_, anyhow::Error>(text.replace(PACKAGED, plain(&program)?));
        let mut files = Vec::new();
        let mut add = |path, contents: &[u8], mode| files.push(self.file(path, contents, mode));
        for folder in units {
            let service = named(SERVICE)?;
            add(folder.join("blindado@.service"), service.as_bytes(), 0o644);
            add(folder.join("blindado@.timer"), TIMER.as_bytes(), 0o644);
        }
        let scripts = match self.scope {
            Scope::User => share.join("blindado"),
            _ => self.base.join("bin"),
        };
        for (name, text) in SCRIPTS {
            add(scripts.join(name), text.as_bytes(), 0o755);
        }
        for (name, text) in SHARED {
            add(share.join("blindado").join(name), text.as_bytes(), 0o644);
        }
        for (name, text) in self.generated(cli)? {
            add(share.join(name), &text, 0o644);
        }
        if !matches!(self.scope, Scope::User) {
            let profile = named(APPARMOR)?;
            add(program.clone(), &std::fs::read("/proc/self/exe")?, 0o755);
            add(self.sysusers(), SYSUSERS.as_bytes(), 0o644);
            add(share.join("blindado/apparmor"), profile.as_bytes(), 0o644);
            if self.has_apparmor() {
                add(PROFILE.into(), profile.as_bytes(), 0o644);
            }
        }
        Ok(files)
    }

    /// The commands that make the machine take notice.
    pub(super) fn activation(&self) -> Vec<Vec<String>> {
        let sysusers = self.sysusers().to_string_lossy().into_owned();
        let is_installed = |program: &str| {
            std::env::split_paths(SYSTEM_PATH).any(|folder| folder.join(program).exists())
        };
        let restricts = Path::new("/sys/kernel/security/apparmor").exists() && self.has_apparmor();
        let commands: [(bool, &[&str]); 3] = [
            (true, &["systemd-sysusers", &sysusers]),
            (restricts, &["apparmor_parser", "--replace", PROFILE]),
            (
                Path::new("/run/systemd/system").exists(),
                &["systemctl", "daemon-reload"],
            ),
        ];
        commands
            .into_iter()
            .filter(|_| matches!(self.scope, Scope::System))
            .filter(|(applies, command)| *applies && is_installed(command[0]))
            .map(|(_, command)| command.iter().map(|&word| word.into()).collect())
            .collect()
    }

    fn file(&self, path: PathBuf, contents: &[u8], mode: u32) -> File {
        File {
            path: match &self.scope {
                Scope::Package(root) => root.join(path.strip_prefix("/").unwrap_or(&path)),
                _ => path,
            },
            contents: contents.to_vec(),
            mode,
        }
    }

    fn sysusers(&self) -> PathBuf {
        self.base.join("lib/sysusers.d/blindado.conf")
    }

    fn has_apparmor(&self) -> bool {
        matches!(self.scope, Scope::System) && Path::new(APPARMOR_4).exists()
    }

    /// The completions and the manual, by their paths in the data folder.
    fn generated(&self, cli: clap::Command) -> Result<Vec<(String, Vec<u8>)>> {
        // Debian's zsh does not look in /usr/share/zsh/site-functions.
        let zsh = match self.base == Path::new("/usr") {
            true => "zsh/vendor-completions/_blindado",
            false => "zsh/site-functions/_blindado",
        };
        let shells = [
            (Shell::Bash, "bash-completion/completions/blindado"),
            (Shell::Zsh, zsh),
            (Shell::Fish, "fish/vendor_completions.d/blindado.fish"),
        ];
        let mut generated = Vec::from(shells.map(|(shell, path)| {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut cli.clone(), "blindado", &mut script);
            (path.to_owned(), script)
        }));
        let mut cli = cli.disable_help_subcommand(true);
        cli.build();
        let mut commands = vec![&cli];
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().filter(|sub| !sub.is_hide_set()));
            let source = concat!("blindado ", env!("CARGO_PKG_VERSION"));
            let (man, mut page) = (Man::new(command.clone()).source(source), Vec::new());
            man.render(&mut page)?;
            generated.push((format!("man/man1/{}", man.get_filename()), page));
        }
        Ok(generated)
    }
}

/// A path that means the same in a unit and in an AppArmor profile as it does here.
fn plain(program: &Path) -> Result<&str> {
    let text = program.to_str().unwrap_or("\u{fffd}");
    ensure!(
        (text.chars()).all(|c| c.is_alphanumeric() || " /._-+".contains(c)),
        "a systemd unit cannot name {}; install the program under a plainer path",
        crate::base::text::printable_path(program)
    );
    Ok(text)
}
