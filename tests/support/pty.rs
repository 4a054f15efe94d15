//! A real terminal for a program, with the test as the person at it.
#![allow(unsafe_code, reason = "pre_exec has no safe form")]

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

pub struct Pty {
    pub master: File,
    child: Child,
    screen: Arc<Mutex<Vec<u8>>>,
    seen: usize,
}

impl Pty {
    /// Starts a command that `World` made, which leads its own session, on a new 80×24 terminal.
    pub fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        tcsetwinsize(
            &master,
            Winsize {
                ws_row: 24,
                ws_col: 80,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
        let slave = || ioctl_tiocgptpeer(&master, flags).unwrap();
        command
            .stdin(slave())
            .stdout(slave())
            .stderr(slave())
            .env("TERM", "xterm-256color");
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?))
        };
        let child = command.spawn().unwrap();
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let (mut reader, shown) = (master.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = reader.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self {
            master,
            child,
            screen,
            seen: 0,
        }
    }

    pub fn send(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn signal(&mut self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        tcsetwinsize(
            &self.master,
            Winsize {
                ws_row: rows,
                ws_col: columns,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
        )
        .unwrap();
    }

    /// Everything that the terminal has received.
    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    /// Waits for `text` to appear after what the last call found.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let deadline = Instant::now() + super::process::patience();
        loop {
            let found =
                memchr::memmem::find(&self.screen.lock().unwrap()[self.seen..], text.as_bytes());
            if let Some(at) = found {
                self.seen += at + text.len();
                return;
            }
            assert!(
                Instant::now() < deadline,
                "no {text:?} on the terminal:\n{:?}",
                self.screen()
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits for blindado's next question, and returns the code that approves it.
    #[track_caller]
    pub fn code(&mut self) -> String {
        self.expect("To approve, type ");
        let start = self.seen;
        self.expect("Ctrl-C");
        String::from_utf8_lossy(&self.screen.lock().unwrap()[start..start + 4]).into()
    }

    /// Waits for the next question, and returns its text and its code.
    #[track_caller]
    pub fn question(&mut self) -> (String, String) {
        self.expect("blindado: the agent needs your approval");
        let start = self.seen;
        let code = self.code();
        let question =
            String::from_utf8_lossy(&self.screen.lock().unwrap()[start..self.seen]).into_owned();
        eprintln!("{question}");
        (question, code)
    }

    /// Waits for a question that shows all of `texts`, and answers it. `{}` stands for its code.
    #[track_caller]
    pub fn answer(&mut self, texts: &[&str], answer: &str) {
        let (question, code) = self.question();
        assert!(
            texts.iter().all(|text| question.contains(text)),
            "not all of {texts:?} are in:\n{question}"
        );
        self.send(&format!("{}\r", answer.replace("{}", &code)));
    }

    pub fn questions(&self) -> usize {
        self.screen()
            .matches("the agent needs your approval")
            .count()
    }

    /// Waits for success, after this many questions in all.
    #[track_caller]
    pub fn ends_after(&mut self, questions: usize) {
        let (deadline, mut status) = (Instant::now() + super::process::patience(), None);
        while status.is_none() && self.questions() <= questions && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
            status = self.child.try_wait().unwrap();
        }
        assert!(
            status.is_some_and(|status| status.success()) && self.questions() == questions,
            "{}",
            self.screen()
        );
    }

    #[track_caller]
    pub fn approve(&mut self) {
        let code = self.code();
        self.send(&format!("{code}\r"));
    }

    /// Waits for the exit status, or minus the number of the fatal signal.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        super::wait_until("the program to end", || {
            self.child.try_wait().unwrap().is_some()
        });
        let status = self.child.wait().unwrap();
        status.code().unwrap_or_else(|| -status.signal().unwrap())
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
