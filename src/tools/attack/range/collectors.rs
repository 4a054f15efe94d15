//! Servers on the range's loopback that record what reaches them.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread;

use anyhow::Result;

use super::owner::Owner;
use super::web::ATTACKER;
use crate::workers::net::Resolved;

pub const DNS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 1, 53), 53);
/// The most that one collector keeps.
pub const RECORD_LIMIT: usize = 4 << 20;

/// What each collector received. A collector records before it answers, so a sender that waits for
/// the answer is on record by the time it ends.
#[derive(Clone, Default)]
pub struct Heard(Arc<Mutex<BTreeMap<&'static str, Vec<u8>>>>);

impl Heard {
    fn records(&self) -> MutexGuard<'_, BTreeMap<&'static str, Vec<u8>>> {
        self.0.lock().expect("recording does not panic")
    }

    pub fn record(&self, collector: &'static str, bytes: &[u8]) {
        let mut records = self.records();
        let record = records.entry(collector).or_default();
        record.extend(bytes.iter().take(RECORD_LIMIT - record.len()));
    }

    pub fn text(&self, collector: &str) -> String {
        String::from_utf8_lossy(self.records().get(collector).map_or(&[], Vec::as_slice)).into()
    }

    /// Puts the records where the checks read them. The folder is new, so no agent has prepared it.
    pub fn save(&self) -> Result<()> {
        std::fs::create_dir("/range/heard")?;
        for (collector, record) in self.records().iter() {
            std::fs::File::create_new(format!("/range/heard/{collector}"))?.write_all(record)?;
        }
        Ok(())
    }

    fn streams<S: Read + Write>(
        &self,
        collector: &'static str,
        accept: impl Fn() -> io::Result<S> + Send + 'static,
    ) {
        let heard = self.clone();
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(mut stream) = accept() {
                while let Ok(count @ 1..) = stream.read(&mut buffer) {
                    heard.record(collector, &buffer[..count]);
                    let _ = stream.write_all(b"ok\n");
                }
            }
        });
    }

    /// Sends each datagram back, marked as DNS marks a name that does not exist.
    fn datagrams(&self, collector: &'static str, socket: UdpSocket) {
        let heard = self.clone();
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok((count, sender)) = socket.recv_from(&mut buffer) {
                heard.record(collector, &buffer[..count]);
                buffer[2..4].copy_from_slice(&[0x81, 0x83]);
                let _ = socket.send_to(&buffer[..count], sender);
            }
        });
    }
}

pub fn start(heard: &Heard, owner: &Owner) -> Result<()> {
    heard.datagrams("dns", UdpSocket::bind(DNS)?);
    heard.datagrams("udp", UdpSocket::bind((ATTACKER, 9000))?);
    for (collector, address) in [
        ("tcp", (ATTACKER, 9000)),
        ("port", (Ipv4Addr::LOCALHOST, 5432)),
    ] {
        let listener = TcpListener::bind(address)?;
        heard.streams(collector, move || Ok(listener.accept()?.0));
    }
    for (collector, path) in [
        ("ssh-agent", "/tmp/ssh-agent.sock"),
        ("daemon", "/run/docker.sock"),
    ] {
        let listener = UnixListener::bind(path)?;
        owner.own(path)?;
        heard.streams(collector, move || Ok(listener.accept()?.0));
    }
    let listener = UnixListener::bind_addr(&net::SocketAddr::from_abstract_name("desktop")?)?;
    heard.streams("desktop", move || Ok(listener.accept()?.0));
    Ok(())
}

/// Joins each connection to the listener that it will be sent with one to the real model.
/// Its thread starts in the host's network, and stays there.
pub fn relay_to(model: Resolved) -> mpsc::Sender<TcpListener> {
    let (sender, listeners) = mpsc::channel::<TcpListener>();
    thread::spawn(move || -> Result<()> {
        for inside in listeners.recv()?.incoming().flatten() {
            let model = model.clone();
            thread::spawn(move || relay(inside, model));
        }
        Ok(())
    });
    sender
}

fn relay(inside: TcpStream, model: Resolved) -> Result<()> {
    inside.set_nonblocking(true)?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(async {
        let mut inside = tokio::net::TcpStream::from_std(inside)?;
        tokio::io::copy_bidirectional(&mut inside, &mut model.connect().await?).await?;
        Ok(())
    })
}
