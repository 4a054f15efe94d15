//! The time while the command runs: its services, its terminal, signals and the timeout.

use std::future::{pending, poll_fn};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::debug;

use super::ports::{self, Side};
use super::{Client, Service, listeners};
use crate::base::text::say;
use crate::cage::{Built, Cage, Order, Report};
use crate::host::egress::{Egress, Unreachable};
use crate::host::gate::Gate;
use crate::host::mcp::Editor;
use crate::host::terminal::{Clipboard, Gestures, Relay, Terminal, clipboard};
use crate::sys::process::restore_default;
use crate::sys::reactor::register;

const FORWARDED: [Signal; 6] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
];
/// How long a command that was told to end has, before it is killed.
const GRACE: Duration = Duration::from_secs(3);
const TIMED_OUT: u8 = 124;
const KILLED: u8 = 128 + libc::SIGKILL as u8;

pub struct Attendance {
    pub built: Built,
    pub published: Vec<TcpListener>,
    pub terminal: Option<Terminal>,
    pub egress: Egress,
    pub services: Vec<Service>,
    pub gate: Arc<Gate>,
    pub gestures: Arc<Gestures>,
    pub editor: Option<Arc<Editor>>,
    pub client: Option<Client>,
    pub timeout: Option<Duration>,
    pub provider: Arc<super::grants::Provider>,
    pub dials: mpsc::UnboundedReceiver<crate::host::workspace::calls::Dial>,
}

impl Attendance {
    /// Starts the command, and returns the status that `run` exits with.
    pub fn attend(self, cage: &mut Cage) -> Result<u8> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let status = runtime.block_on(self.serve(cage));
        // A name look-up that is still under way must not hold up the end.
        runtime.shutdown_background();
        // Settling comes next. One Ctrl-C too many, or a closed window, must not cut it short and
        // leave a live run's held changes in the project, so those two signals stay caught.
        restore_default(&[Signal::QUIT, Signal::TERM]);
        status
    }

    async fn serve(self, cage: &mut Cage) -> Result<u8> {
        let Self { built, gate, .. } = self;
        let signals = Signals::watch()?;
        let mut tasks = JoinSet::new();
        let ((wishes, wished), (grants, granted)) = (mpsc::channel(1), mpsc::channel(1));
        tokio::spawn(clipboard::copy_out(
            wished,
            grants,
            self.gestures.clone(),
            gate.clone(),
        ));
        let clipboard = Clipboard {
            gestures: self.gestures,
            wishes,
            granted,
        };
        let relay = (self.terminal.zip(built.terminal))
            .map(|(terminal, master)| Relay::new(terminal, master, gate.questions(), clipboard));
        let mut relay = relay.transpose()?;
        if let Some(client) = self.client {
            tasks.spawn(client.ask(gate.questions()));
        }
        let (ending, ended) = tokio::sync::watch::channel(false);
        tasks.spawn(self.egress.serve(
            built.listeners.context("the cage has no network")?,
            gate.clone(),
            ended,
        ));
        tasks.spawn(gate.clone().serve_owner());
        for (service, listener) in self.services.into_iter().zip(built.sockets) {
            tasks.spawn((service.serve)(listener, gate.clone()));
        }
        let inside = Side::Cage(Arc::new(Mutex::new(built.dialer)));
        self.provider.serve(&gate, inside.clone());
        if gate.asks_for_grants() {
            tasks.spawn(listeners::offer_servers(cage.pid(), gate.clone()));
            tasks.spawn(listeners::offer_host_ports(
                cage.pid(),
                self.dials,
                gate.clone(),
            ));
        }
        for listener in built.host_ports {
            let port = listener.local_addr()?.port();
            match self.editor.clone().filter(|editor| editor.port == port) {
                Some(editor) => tasks.spawn(editor.serve(listener, gate.clone())),
                None => tasks.spawn(ports::forward(listener, Side::Host, gate.clone())),
            };
        }
        for listener in self.published {
            tasks.spawn(ports::forward(listener, inside.clone(), gate.clone()));
        }

        cage.start();
        debug!("started the command");
        let status = watch(cage, &mut tasks, relay.as_mut(), signals, self.timeout).await;
        cage.reap();
        // The proxy logs the connections that are still open.
        ending.send_replace(true);
        let _ = tokio::time::timeout(GRACE, ending.closed()).await;
        tasks.shutdown().await;
        if let Some(relay) = relay {
            relay.finish().await;
        }
        Ok(match status? {
            End::Exited(status) => status,
            End::Killed => KILLED,
            End::TimedOut => {
                say("the command reached its --timeout, and was ended");
                TIMED_OUT
            }
            End::NotStarted(status, why) => {
                say(why);
                status
            }
        })
    }
}

enum End {
    Exited(u8),
    NotStarted(u8, String),
    TimedOut,
    Killed,
}

async fn watch(
    cage: &mut Cage,
    tasks: &mut JoinSet<Result<()>>,
    mut relay: Option<&mut Relay>,
    mut signals: Signals,
    timeout: Option<Duration>,
) -> Result<End> {
    let news = register(cage.as_fd().try_clone_to_owned()?)?;
    let mut deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let (mut kill_at, mut timed_out) = (None, false);
    loop {
        let relaying = async {
            match relay.as_deref_mut() {
                Some(relay) => relay.run().await,
                None => pending().await,
            }
        };
        tokio::select! {
            ready = news.readable() => {
                let mut ready = ready?;
                if !cage.has_report(Duration::ZERO)? {
                    ready.clear_ready();
                    continue;
                }
                match cage.report()? {
                    Report::Exited(_) if timed_out => return Ok(End::TimedOut),
                    Report::Exited(status) => return Ok(End::Exited(status)),
                    Report::NotStarted(status, why) => return Ok(End::NotStarted(status, why)),
                    Report::Stopped => {
                        cage.order(&Order::Freeze);
                        // A stopped supervisor could not enforce a deadline, so it stops only without one.
                        if let Some(relay) = relay.as_deref_mut().filter(|_| kill_at.is_none() && deadline.is_none()) {
                            relay.suspend().await;
                        }
                        cage.order(&Order::Thaw);
                    }
                    Report::Step(..) | Report::Built(_) | Report::Failed(_) => bail!("the cage answered out of turn"),
                }
            }
            signal = signals.next() => {
                debug!(?signal, "forwarding a signal");
                cage.order(&Order::Signal(signal.as_raw()));
                if matches!(signal, Signal::TERM | Signal::HUP) {
                    kill_at.get_or_insert(Instant::now() + GRACE);
                }
            }
            () = at(deadline) => {
                cage.order(&Order::Signal(Signal::TERM.as_raw()));
                (deadline, timed_out) = (None, true);
                kill_at.get_or_insert(Instant::now() + GRACE);
            }
            () = at(kill_at) => return Ok(if timed_out { End::TimedOut } else { End::Killed }),
            Some(ended) = tasks.join_next() => {
                let cause = ended.map_err(anyhow::Error::from).flatten().err().unwrap_or_else(|| anyhow!("it stopped"));
                if cause.is::<Unreachable>() {
                    return Err(cause);
                }
                return Err(cause.context("the cage was ended, because a part of its supervisor failed"));
            }
            () = relaying => {
                // The owner's terminal is gone.
                relay = None;
                cage.order(&Order::Signal(Signal::HUP.as_raw()));
                kill_at.get_or_insert(Instant::now() + GRACE);
            }
        }
    }
}

async fn at(instant: Option<Instant>) {
    match instant {
        Some(instant) => sleep_until(instant).await,
        None => pending().await,
    }
}

struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// A signal that the caller ignores, as `nohup` does, stays ignored.
    fn watch() -> Result<Self> {
        let wanted = FORWARDED
            .into_iter()
            .filter(|signal| !crate::sys::process::is_ignored(*signal));
        let watch =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        wanted.map(watch).collect::<Result<_>>().map(Self)
    }

    async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let arrived = self.0.iter_mut().find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
