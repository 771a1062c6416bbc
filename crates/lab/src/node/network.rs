//! A node's network namespace, which no interface or route connects to the machine's.
//!
//! Ports are relayed instead: a connection accepted in one namespace is continued by a socket made in the
//! other. The API server's port leads in, and every other port of the lab leads out under the same number,
//! so a loopback address in a kubeconfig or a webhook means the same on both sides.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::{ADDRESS, REGISTRY_NAME, SERVICE_RANGE, network_name, refused};
use crate::plane::api_server_name;
use crate::{Error, Result, Snapshot, programs, registry};

const REGISTRY_PORT: u16 = 5000;
/// How soon a port that the lab adds later is relayed.
const RESCAN: Duration = Duration::from_millis(250);
const BUFFER: usize = 64 * 1024;

#[derive(Clone)]
pub struct Network(Arc<File>);

impl Network {
    /// Never the caller's own network, where kube-proxy would rewrite the machine's firewall.
    pub fn of(snapshot: &Snapshot, plane: &str) -> Result<Self> {
        let open = || {
            let holder = snapshot.process(&network_name(plane)).ok_or(io::ErrorKind::NotFound)?;
            let file = File::open(format!("/proc/{}/ns/net", holder.pid()))?;
            if file.metadata()?.ino() == Self::current()?.0.metadata()?.ino() {
                return Err(io::Error::other("it is not apart from the machine's"));
            }
            Ok(Self(Arc::new(file)))
        };
        open().map_err(refused(format!("open the network of {plane}")))
    }

    fn current() -> io::Result<Self> {
        File::open("/proc/thread-self/ns/net").map(|file| Self(Arc::new(file)))
    }

    /// Moves the calling thread.
    pub fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    /// Makes the command run in this network.
    #[allow(unsafe_code, reason = "a child can change its namespace only through `pre_exec`")]
    pub fn host(self, command: &mut Command) {
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || self.enter()) };
    }

    /// Whether something in this network accepts connections at the address.
    pub fn dial(&self, address: (Ipv4Addr, u16)) -> io::Result<()> {
        on_another_thread(|| {
            self.enter()?;
            std::net::TcpStream::connect_timeout(&address.into(), Duration::from_millis(200)).map(drop)
        })
    }

    /// Leaves the calling thread in this network.
    fn socket(&self) -> io::Result<TcpSocket> {
        self.enter()?;
        TcpSocket::new_v4()
    }
}

#[allow(unsafe_code, reason = "`unshare` is unsafe for the sake of one flag, which is not used")]
pub fn unshare(namespaces: UnshareFlags) -> Result<()> {
    // SAFETY: without `FILES`, every thread keeps the same table of file descriptors.
    unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }
        .map_err(refused("create a namespace"))
}

fn on_another_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| scope.spawn(work).join()).map_err(|_| io::Error::other("it panicked"))?
}

/// The `network` role. The API server's port opens last, so that it tells the lab that all is set.
pub fn run(dir: &Path, plane: &str) -> Result<()> {
    let outside = Network::current().map_err(refused("open the machine's network"))?;
    unshare(UnshareFlags::NEWNET)?;
    let inside = Network::current().map_err(refused("open the node's network"))?;
    configure().map_err(refused("set up the node's network"))?;
    // Others find the namespace through the main thread, so it is another that goes back and forth.
    on_another_thread(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(relay_ports(dir, plane, &inside, &outside))
    })
    .map_err(|cause| Error::Relay { plane: plane.to_owned(), cause })
}

fn configure() -> io::Result<()> {
    let ip = programs::find_installed("ip").ok_or_else(|| io::Error::other("`ip` is not installed"))?;
    for line in [
        "link set lo up".to_owned(),
        // It only holds the node's address.
        "link add node0 up type bridge".to_owned(),
        format!("address add {ADDRESS}/32 dev node0"),
        // With no route, a connection would fail before kube-proxy's rules could redirect it.
        format!("route add {SERVICE_RANGE} dev node0 src {ADDRESS}"),
    ] {
        let output = Command::new(&ip).args(line.split(' ')).output()?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(io::Error::other(format!("`ip {line}` says: {}", said.trim())));
        }
    }
    std::fs::write("/proc/sys/net/ipv4/ip_forward", "1")
}

async fn relay_ports(dir: &Path, plane: &str, inside: &Network, outside: &Network) -> io::Result<()> {
    let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let mut relayed = BTreeSet::new();
    loop {
        // A folder that has become unreadable is no reason to cut the connections that exist.
        let ports = Snapshot::read(dir).map(|snapshot| snapshot.state.ports).unwrap_or_default();
        let mut fresh: Vec<_> = ports.into_iter().filter(|&(_, port)| relayed.insert(port)).collect();
        fresh.sort_by_key(|(name, _)| *name == api_server_name(plane));
        for (name, port) in fresh {
            let (from, to) =
                if name == api_server_name(plane) { (outside, inside) } else { (inside, outside) };
            if name == registry::process_name(REGISTRY_NAME) {
                // On every address, so that pods reach it at the node's.
                listen(from, (Ipv4Addr::UNSPECIFIED, REGISTRY_PORT).into(), to, loopback(port))?;
            }
            if name != api_server_name(plane) && name.ends_with(&api_server_name("")) {
                // So that a hub or an agent in a pod reaches the other clusters.
                listen(from, (ADDRESS, port).into(), to, loopback(port))?;
            }
            listen(from, loopback(port), to, loopback(port))?;
        }
        tokio::time::sleep(RESCAN).await;
    }
}

fn listen(from: &Network, address: SocketAddr, to: &Network, target: SocketAddr) -> io::Result<()> {
    let socket = from.socket()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).map_err(|cause| io::Error::other(format!("{address}: {cause}")))?;
    tokio::spawn(accept(socket.listen(1024)?, to.clone(), target));
    Ok(())
}

async fn accept(listener: TcpListener, to: Network, target: SocketAddr) {
    loop {
        match listener.accept().await {
            // A failure closes the connection, which is all that its client can be told.
            Ok((client, _)) => drop(tokio::spawn(carry(client, to.clone(), target))),
            Err(_) => tokio::time::sleep(RESCAN).await,
        }
    }
}

async fn carry(mut client: TcpStream, to: Network, target: SocketAddr) -> io::Result<()> {
    let mut server = to.socket()?.connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await.map(drop)
}
