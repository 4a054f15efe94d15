//! `--publish` and `--host-port`: loopback ports that are forwarded into or out of the cage.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use crate::cage::Dialer;
use crate::host::audit::Event;
use crate::host::gate::Gate;
use crate::policy::{Endpoint, Host, Policy};

/// Open connections for each port; later ones wait.
const MAX_CONNECTIONS: usize = 1024;
const BUFFER_BYTES: usize = 32 << 10;
const LOOPBACKS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

pub fn listen_on_host(policy: &Policy) -> Result<Vec<std::net::TcpListener>> {
    let listen = |&port: &u16| {
        ensure!(
            !policy.host_ports.contains(&port),
            "port {port} is both published and a host port; --publish is for a server in the cage, --host-port for one on the host"
        );
        std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .with_context(|| format!("cannot publish port {port} on the host"))
    };
    policy.publish.iter().map(listen).collect()
}

/// Where a port's server runs.
#[derive(Clone)]
pub enum Side {
    Host,
    Cage(Arc<std::sync::Mutex<Dialer>>),
}

pub async fn forward(listener: std::net::TcpListener, side: Side, gate: Arc<Gate>) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let port = listener.local_addr()?.port();
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = room.clone().acquire_owned().await?;
        let Ok((mut client, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let (side, gate) = (side.clone(), gate.clone());
        tokio::spawn(async move {
            let _place = place;
            let Some(mut server) = side.dial(port).await else {
                return;
            };
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            let (inside, outside) = match side {
                Side::Host => (client.split(), server.split()),
                Side::Cage(_) => (server.split(), client.split()),
            };
            let mut passage = Passage {
                gate: &gate,
                port,
                sent: 0,
                received: 0,
            };
            let _ = tokio::try_join!(
                carry(inside.0, outside.1, &mut passage.sent, &gate),
                carry(outside.0, inside.1, &mut passage.received, &gate),
            );
        });
    }
}

/// A connection, which is logged however it ends: by a reset too, or with the run.
struct Passage<'a> {
    gate: &'a Gate,
    port: u16,
    sent: u64,
    received: u64,
}

impl Drop for Passage<'_> {
    fn drop(&mut self) {
        self.gate.record(Event::Connection {
            endpoint: Endpoint {
                host: Host::Name("localhost".into()),
                port: self.port,
            },
            inspected: false,
            sent: self.sent,
            received: self.received,
        });
    }
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    count: &mut u64,
    gate: &Gate,
) -> std::io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        // Like all egress, it waits until a mask that the host has dropped is back.
        gate.state();
        *count += buffer.len() as u64;
        to.write_all(&buffer).await?;
        buffer.clear();
    }
    to.shutdown().await
}

impl Side {
    /// Listeners in the cage, for both of `localhost`'s addresses. IPv6 may be off.
    pub fn listen(&self, port: u16) -> Result<Vec<std::net::TcpListener>> {
        let Self::Cage(dialer) = self else {
            unreachable!("the host's own ports are bound directly")
        };
        let [first, second] = LOOPBACKS.map(|address| -> Result<std::net::TcpListener> {
            let socket = dialer
                .lock()
                .expect("dialling does not panic")
                .socket(address.is_ipv6())?;
            rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
            rustix::net::bind(&socket, &SocketAddr::new(address, port))?;
            rustix::net::listen(&socket, libc::SOMAXCONN)?;
            Ok(socket.into())
        });
        Ok([first?].into_iter().chain(second).collect())
    }

    /// A server on `localhost` may listen on either of its addresses.
    async fn dial(&self, port: u16) -> Option<TcpStream> {
        for address in LOOPBACKS {
            if let Ok(stream) = self.connect(SocketAddr::new(address, port)).await {
                return Some(stream);
            }
        }
        None
    }

    async fn connect(&self, address: SocketAddr) -> Result<TcpStream> {
        let Self::Cage(dialer) = self else {
            return Ok(TcpStream::connect(address).await?);
        };
        let socket = dialer
            .lock()
            .expect("dialling does not panic")
            .socket(address.is_ipv6())?;
        let socket = std::net::TcpStream::from(socket);
        socket.set_nonblocking(true)?;
        Ok(TcpSocket::from_std_stream(socket).connect(address).await?)
    }
}
