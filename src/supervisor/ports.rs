//! `--publish` and `--host-port`: loopback ports that the owner joined across the cage's wall.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use crate::audit::Event;
use crate::cage::Dialer;
use crate::gate::Gate;
use crate::policy::{Endpoint, Host, Policy};

/// Open connections for each port; later ones wait.
const MAX_CONNECTIONS: usize = 1024;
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

/// The side of the wall on which a port's server is.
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
            let (mut forth, mut back) = tokio::io::copy_bidirectional(&mut client, &mut server)
                .await
                .unwrap_or_default();
            if matches!(side, Side::Cage(_)) {
                std::mem::swap(&mut forth, &mut back);
            }
            let endpoint = Endpoint {
                host: Host::Name("localhost".into()),
                port,
            };
            gate.record(Event::Connection {
                endpoint,
                inspected: false,
                sent: forth,
                received: back,
            });
        });
    }
}

impl Side {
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
