//! Running programs, and waiting for what they do.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

#[derive(Debug)]
pub struct Outcome {
    /// The exit status, or minus the number of the fatal signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    fn new(output: &Output) -> Self {
        Self {
            status: output
                .status
                .code()
                .unwrap_or_else(|| -output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(
            self.status, status,
            "stdout:\n{}\nstderr:\n{}",
            self.stdout, self.stderr
        );
        self
    }

    /// The command ran and failed; a cage that did not start, or a missing program, does not count.
    #[track_caller]
    pub fn fails(self) -> Self {
        assert!(![0, 125, 127].contains(&self.status), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in stderr:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} in stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

pub trait Run {
    fn run(&mut self) -> Outcome;
    fn feed(&mut self, input: &[u8]) -> Outcome;
    fn start(&mut self) -> Background;
}

impl Run for Command {
    fn run(&mut self) -> Outcome {
        Outcome::new(
            &self
                .output()
                .unwrap_or_else(|error| panic!("{self:?}: {error}")),
        )
    }

    fn feed(&mut self, input: &[u8]) -> Outcome {
        let mut running = self.stdin(Stdio::piped()).start();
        let mut stdin = running.child().stdin.take().unwrap();
        std::thread::scope(|scope| {
            // The program may exit before it has read everything.
            scope.spawn(move || std::io::Write::write_all(&mut stdin, input).ok());
            running.finish()
        })
    }

    fn start(&mut self) -> Background {
        Background(Some(
            self.stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        ))
    }
}

/// A running program, killed if the test ends first.
pub struct Background(Option<Child>);

impl Background {
    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn signal(&mut self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(self.child()), signal)
            .unwrap();
    }

    pub fn finish(mut self) -> Outcome {
        Outcome::new(&self.0.take().unwrap().wait_with_output().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Polls until `done` holds. The deadline only ends a test that would hang.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + patience();
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// How long a test waits for something to happen. `BLINDADO_TEST_PATIENCE` gives the seconds.
pub fn patience() -> Duration {
    let seconds = std::env::var("BLINDADO_TEST_PATIENCE").map(|seconds| seconds.parse().unwrap());
    Duration::from_secs(seconds.unwrap_or(90))
}
