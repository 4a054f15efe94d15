//! A scratch home and project, in network and mount namespaces of the test's own.
#![allow(unsafe_code, reason = "unshare and pre_exec have no safe form")]

use std::fs;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_bind, mount_change, unmount};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{Outcome, Run};

/// The ordinary user that root's tests act as.
const ORDINARY: u32 = 41000;

/// Making one moves the calling thread, and all that it starts, into new namespaces: loopback is the
/// only network, every port is free, and mounts are private. Start servers after it.
pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    /// What `scripts/test-tools` installed, where this world's user can reach it.
    pub tools: PathBuf,
    pub uid: u32,
    pub gid: u32,
}

/// Runs a test as an ordinary user and, when root started the suite, as root.
pub fn for_each_user(test: impl Fn(&World)) {
    test(&World::new());
    if rustix::process::geteuid().is_root() {
        eprintln!("again, as root");
        test(&World::as_root());
    }
}

impl World {
    /// The world of an ordinary user.
    pub fn new() -> Self {
        match rustix::process::geteuid().as_raw() {
            0 => Self::of(ORDINARY, ORDINARY),
            uid => Self::of(uid, rustix::process::getegid().as_raw()),
        }
    }

    /// Whether a cage can show a tmpfs of the host's. Root's needs id-mapped mounts, which tmpfs has since Linux 6.3.
    pub fn can_show_tmpfs(&self) -> bool {
        self.uid != 0 || self.has_linux([6, 3])
    }

    pub fn has_linux(&self, least: [u32; 2]) -> bool {
        let release = self.bare("uname -r").ok().stdout;
        let version = release
            .split('.')
            .map_while(|part| part.parse::<u32>().ok());
        version.ge(least)
    }

    /// Root's world. A test that needs it has `as_root` in its name.
    pub fn as_root() -> Self {
        assert!(rustix::process::geteuid().is_root(), "this test needs root");
        Self::of(0, 0)
    }

    fn of(uid: u32, gid: u32) -> Self {
        // SAFETY: the descriptor table stays shared with the other threads.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) }
            .expect("the tests make their own namespaces: start them with scripts/test");
        mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )
        .unwrap();
        let root = tempfile::Builder::new()
            .prefix("blindado-test-")
            .tempdir_in("/var/tmp")
            .unwrap()
            .keep();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        let home = root.join("home");
        let world = Self {
            project: home.join("project"),
            tools: root.join("tools"),
            home,
            root,
            uid,
            gid,
        };
        world.admin("ip link set lo up; echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start");
        fs::create_dir(world.root.join("bin")).unwrap();
        fs::write(world.binary(), "").unwrap();
        mount_bind(env!("CARGO_BIN_EXE_blindado"), world.binary()).unwrap();
        let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools");
        fs::create_dir_all(&installed).unwrap();
        fs::create_dir(&world.tools).unwrap();
        mount_bind(installed, &world.tools).unwrap();
        world.mkdir(&world.project);
        world.write(
            "../.gitconfig",
            "[user]\n\tname = Owner\n\temail = owner@example.com\n[init]\n\tdefaultBranch = main\n",
        );
        world
    }

    /// Gives this world's user the account `owner`, which ssh's programs need, until the result is dropped.
    pub fn account(&self) -> impl Drop + use<> {
        struct Account;
        impl Drop for Account {
            fn drop(&mut self) {
                let _ = unmount("/etc/passwd", UnmountFlags::DETACH);
            }
        }
        let line = format!(
            "owner:*:{}:{}::{}:/bin/sh\n",
            self.uid,
            self.gid,
            self.home.display()
        );
        fs::write(self.root.join("passwd"), line).unwrap();
        mount_bind(self.root.join("passwd"), "/etc/passwd").unwrap();
        Account
    }

    pub fn binary(&self) -> PathBuf {
        self.root.join("bin/blindado")
    }

    /// An installed tool, such as `claude/node_modules/.bin/claude`.
    #[track_caller]
    pub fn tool(&self, path: &str) -> PathBuf {
        let tool = self.tools.join(path);
        assert!(
            tool.exists(),
            "{path} is not installed: run scripts/test-tools"
        );
        tool
    }

    /// Runs a script with the rights to set up this world's network and mounts.
    #[track_caller]
    pub fn admin(&self, script: &str) -> Outcome {
        Command::new("/bin/sh")
            .args(["-ec", script])
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .run()
            .ok()
    }

    /// A path relative to the project; `../x` is in the home.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        match path.as_ref().strip_prefix("..") {
            Ok(in_home) => self.home.join(in_home),
            Err(_) => self.project.join(path),
        }
    }

    pub fn mkdir(&self, path: impl AsRef<Path>) {
        let path = self.path(path);
        if !path.exists() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            lchown(&path, Some(self.uid), Some(self.gid)).unwrap();
        }
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, contents).unwrap();
        lchown(&path, Some(self.uid), Some(self.gid)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Writes the owner's config.toml.
    pub fn configure(&self, toml: &str) {
        self.write("../.config/blindado/config.toml", toml);
    }

    /// Makes the project a repository, with its files in one commit.
    pub fn commit(&self) {
        self.bare("git init -q && git add -A && git commit -q --allow-empty -m start")
            .ok();
    }

    /// A program started in the project by this world's user, with a cleared environment, no
    /// capabilities beyond that user's, and no terminal.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = format!(
            "{}:/usr/local/bin:/usr/bin:/bin",
            self.root.join("bin").display()
        );
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", path)
            .env("LANG", "C.UTF-8");
        command.current_dir(&self.project).stdin(Stdio::null());
        if rustix::process::geteuid().as_raw() != self.uid {
            command.uid(self.uid).gid(self.gid);
        }
        // SAFETY: the closure makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                rustix::process::setsid()?;
                Ok(rustix::thread::clear_ambient_capability_set()?)
            });
        }
        command
    }

    pub fn blindado(&self, args: &[&str]) -> Command {
        let mut command = self.command(self.binary());
        command.args(args);
        command
    }

    /// `blindado run FLAGS -- sh -c SCRIPT`, not yet started.
    pub fn cage(&self, flags: &[&str], script: &str) -> Command {
        let mut command = self.blindado(&["run"]);
        command.args(flags).args(["--", "/bin/sh", "-c", script]);
        command
    }

    pub fn caged(&self, flags: &[&str], script: &str) -> Outcome {
        self.cage(flags, script).run()
    }

    /// The same script with no cage: the control of a containment test.
    pub fn bare(&self, script: &str) -> Outcome {
        self.command("/bin/sh").args(["-c", script]).run()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // With the tools still mounted, removing the world would empty their real folder.
        let _ = unmount(self.binary(), UnmountFlags::DETACH);
        if unmount(&self.tools, UnmountFlags::DETACH).is_ok() {
            let _ = Command::new("rm")
                .args(["-rf", "--one-file-system"])
                .arg(&self.root)
                .status();
        }
    }
}
