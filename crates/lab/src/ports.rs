//! Choosing TCP ports on loopback for servers that bind them later.
//!
//! Two things could take a port between the choice and the bind, or while its server is restarted. An outgoing
//! connection cannot, because we choose outside the kernel's ephemeral range. Another lab cannot, because every
//! lab first binds the UDP port of the same number and keeps it: a machine-wide claim that ends with its process.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::ops::RangeInclusive;

use tokio::net::TcpSocket;

use crate::{Error, Result};

/// Above the ports of Kubernetes' own components, and below its node ports.
const PREFERRED: RangeInclusive<u16> = 12_000..=29_999;
const ATTEMPTS: usize = 500;

/// Keeps other labs from choosing a port.
#[derive(Debug)]
pub struct Claim {
    _socket: UdpSocket,
}

pub fn claim(port: u16) -> io::Result<Claim> {
    UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).map(|socket| Claim { _socket: socket })
}

pub fn choose(recorded: impl Fn(u16) -> bool) -> Result<(u16, Claim)> {
    let mut ports = candidates(&ephemeral_range());
    fastrand::shuffle(&mut ports);
    let mut cause = io::ErrorKind::AddrInUse.into();
    for port in ports.into_iter().filter(|&port| !recorded(port)).take(ATTEMPTS) {
        match claim(port).and_then(|claim| check_free(port).map(|()| claim)) {
            Ok(claim) => return Ok((port, claim)),
            Err(error) => cause = error,
        }
    }
    Err(Error::NoPort { cause })
}

pub fn check_free(port: u16) -> io::Result<()> {
    // Bound but never listening, so that a copy in a child forked at this moment cannot block the real server.
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())
}

fn candidates(ephemeral: &RangeInclusive<u16>) -> Vec<u16> {
    [PREFERRED, 1024..=u16::MAX]
        .into_iter()
        .map(|range| range.filter(|port| !ephemeral.contains(port)).collect::<Vec<_>>())
        .find(|ports| ports.len() >= ATTEMPTS)
        // Some machines make every port ephemeral. A small risk is better than no lab.
        .unwrap_or_else(|| PREFERRED.collect())
}

fn ephemeral_range() -> RangeInclusive<u16> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
    let mut bounds = text.split_whitespace().map(str::parse);
    match (bounds.next(), bounds.next()) {
        (Some(Ok(low)), Some(Ok(high))) => low..=high,
        _ => 32_768..=u16::MAX,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn candidates_avoid_the_ephemeral_range_where_they_can() {
        for ephemeral in [32_768..=60_999, 15_000..=65_535, 9_000..=60_000] {
            let ports = candidates(&ephemeral);
            assert!(!ports.is_empty() && ports.iter().all(|port| !ephemeral.contains(port)));
        }
        assert!(!candidates(&(1024..=65_535)).is_empty());
    }

    #[test]
    fn a_chosen_port_is_closed_to_other_labs_and_open_to_its_server() {
        let (port, _claim) = choose(|_| false).unwrap();
        assert!(claim(port).is_err());
        let _server = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        assert!(check_free(port).is_err());
    }
}
