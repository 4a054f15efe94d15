//! One program in a small cage with no network, for work on hostile input.

use std::ffi::OsString;
use std::io::{self, BufReader, PipeReader, PipeWriter, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::environment::Environment;
use super::program::Programs;
use super::{Cage, CageSpec, Limits, Report, User, base};
use crate::cage::mounts::Mount;

const HOME: &str = "/home/confined";
const MAX_STDERR: u64 = 64 << 10;

pub struct Confined {
    command: Vec<OsString>,
    mounts: Vec<Mount>,
    env: Vec<(OsString, OsString)>,
    git_config: Vec<(String, String)>,
    /// The folder whose owner the program stands in for.
    project: PathBuf,
    cwd: PathBuf,
    timeout: Duration,
    memory: u64,
    output_limit: u64,
}

pub struct Output {
    /// The exit status, or 128 plus the fatal signal.
    pub status: u8,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// A program that answers one request after another. Dropping this ends it.
pub struct Running {
    pub input: PipeWriter,
    output: BufReader<Timed>,
    timeout: Duration,
    _cage: Cage,
}

impl Running {
    /// Its output. The time limit counts from this call.
    pub fn answer(&mut self) -> &mut BufReader<Timed> {
        self.output.get_mut().until = Instant::now() + self.timeout;
        &mut self.output
    }
}

pub struct Timed {
    pipe: PipeReader,
    until: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.until.saturating_duration_since(Instant::now());
        let left = Timespec::try_from(left).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(&self.pipe, PollFlags::IN)], Some(&left))? {
            0 => Err(io::ErrorKind::TimedOut.into()),
            _ => self.pipe.read(buffer),
        }
    }
}

impl Confined {
    /// A program on the owner's PATH. By default it gets 60 s, 2 GiB, and 64 MiB of output.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            mounts: Vec::new(),
            env: Vec::new(),
            git_config: Vec::new(),
            project: "/".into(),
            cwd: HOME.into(),
            timeout: Duration::from_secs(60),
            memory: 2 << 30,
            output_limit: 64 << 20,
        }
    }

    /// blindado itself, with these arguments.
    pub fn own(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self::new(
            [OsString::from(base::EXECUTABLE)]
                .into_iter()
                .chain(arguments.into_iter().map(Into::into)),
        )
    }

    pub fn mount(mut self, mount: Mount) -> Self {
        self.mounts.push(mount);
        self
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs it in a project, as that project's agent would run, with these settings for git.
    pub fn in_project(self, project: &Path, git_config: Vec<(String, String)>) -> Self {
        Self {
            git_config,
            project: project.to_owned(),
            cwd: project.to_owned(),
            ..self
        }
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn memory(self, memory: u64) -> Self {
        Self { memory, ..self }
    }

    pub fn output_limit(self, output_limit: u64) -> Self {
        Self {
            output_limit,
            ..self
        }
    }

    /// Runs it to its end. Passing the limit of time or of output is an error.
    pub fn run(self, mut stdin: impl Read + Send) -> Result<Output> {
        let ((stdin_reader, mut feed), (stdout, stdout_writer), (stderr, stderr_writer)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let mut cage = self.launch([
            stdin_reader.into(),
            stdout_writer.into(),
            stderr_writer.into(),
        ])?;
        std::thread::scope(|scope| {
            // The program need not read all of its input.
            scope.spawn(move || io::copy(&mut stdin, &mut feed).ok());
            let stdout = scope.spawn(|| head(stdout, self.output_limit + 1));
            let stderr = scope.spawn(move || {
                let kept = head(&stderr, MAX_STDERR);
                io::copy(&mut &stderr, &mut io::sink()).and(kept)
            });
            let status = self.wait(&mut cage);
            cage.reap();
            let [stdout, stderr] = [stdout, stderr]
                .map(|reader| reader.join().expect("reading a pipe does not panic"));
            let stdout = stdout?;
            ensure!(
                stdout.len() as u64 <= self.output_limit,
                "the output passed the limit of {} bytes",
                self.output_limit
            );
            Ok(Output {
                status: status?,
                stdout,
                stderr: stderr?,
            })
        })
    }

    /// Starts it for a dialogue. It ends with the calling thread at the latest.
    pub fn start(self) -> Result<Running> {
        let ((stdin, input), (pipe, stdout)) = (io::pipe()?, io::pipe()?);
        let stderr = std::fs::File::options().write(true).open("/dev/null")?;
        let until = Instant::now();
        Ok(Running {
            _cage: self.launch([stdin.into(), stdout.into(), stderr.into()])?,
            input,
            output: BufReader::new(Timed { pipe, until }),
            timeout: self.timeout,
        })
    }

    fn launch(&self, stdio: [OwnedFd; 3]) -> Result<Cage> {
        let mut cage = Cage::spawn()?;
        let dialer = cage.build(self.spec()?, stdio.into())?;
        cage.built(dialer)?;
        cage.start();
        Ok(cage)
    }

    fn wait(&self, cage: &mut Cage) -> Result<u8> {
        ensure!(
            cage.has_report(self.timeout)?,
            "it took longer than the limit of {}",
            humantime::format_duration(self.timeout)
        );
        match cage.report()? {
            Report::Exited(status) => Ok(status),
            Report::NotStarted(_, why) => bail!(why),
            _ => bail!("the cage answered out of turn"),
        }
    }

    fn spec(&self) -> Result<CageSpec> {
        let (user, home) = (User::for_project(&self.project)?, Path::new(HOME));
        let mut programs = Programs::new(home, Vec::new());
        programs.show_command(self.command.first().context("no command")?);
        let mut env = Environment::minimal(&user, home, &self.cwd);
        env.pass(&["PATH"]);
        env.configure_git(&self.git_config);
        self.env
            .iter()
            .for_each(|(name, value)| env.set(name, value));
        Ok(CageSpec {
            mounts: [
                base::mounts(&user, home)?,
                programs.into_mounts(),
                self.mounts.clone(),
            ]
            .concat(),
            user,
            network: None,
            sockets: Vec::new(),
            waived: Vec::new(),
            watch: super::Watch::Nothing,
            limits: Limits {
                processes: 256,
                memory: Some(self.memory),
                temporary_disk: None,
            },
            on_terminal: [false; 3],
            command: self.command.clone(),
            env: env.into_pairs(),
            cwd: self.cwd.clone(),
        })
    }
}

fn head(reader: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}
