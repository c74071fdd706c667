//! Asks the RAS service of a job's NCCL for its status, and never any other listener.

use std::{
    collections::HashSet,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use super::RunningJob;
use crate::disk::read_text;

const DEFAULT_PORT: u16 = 28028;
const LISTENING: &str = "0A";

/// All of a node's ranks may listen on the port, and the kernel may pick one that is stopped.
const ATTEMPTS: usize = 4;
const GREETING_LIMIT: Duration = Duration::from_secs(2);
/// RAS itself waits 5 s for ranks that do not answer, and up to 5 s more for those behind them.
const REPORT_LIMIT: Duration = Duration::from_secs(15);
const LARGEST_REPORT: u64 = 60 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoService {
    #[error("no rank listens for it; it needs NCCL 2.24 or later")]
    Absent,
    #[error("another job listens on its port too; start each job with an NCCL_RAS_ADDR of its own")]
    Shared,
    #[error("it listens inside a container's own network; run busbw in that container")]
    OtherNetwork,
}

impl RunningJob {
    /// The address of a socket that only this job's ranks listen on.
    pub fn ras_address(&self) -> Result<SocketAddr, NoService> {
        let first = self.processes().next().ok_or(NoService::Absent)?;
        let port = first.variable("NCCL_RAS_ADDR").and_then(|address| address.rsplit(':').next()?.parse().ok());
        let tables = ["net/tcp", "net/tcp6"].map(|name| read_text(&first.path(name)).unwrap_or_default());
        let all = tables.iter().flat_map(|table| table.lines()).filter_map(listener);
        let own: HashSet<_> = self.processes().flat_map(|it| it.descriptors()).map(|(_, target)| target).collect();
        let (ours, others): (Vec<_>, Vec<_>) = all
            .filter(|(address, _)| address.port() == port.unwrap_or(DEFAULT_PORT))
            .partition(|(_, inode)| own.contains(&format!("socket:[{inode}]")));
        let (mut address, _) = *ours.first().ok_or(NoService::Absent)?;
        if !others.is_empty() {
            return Err(NoService::Shared);
        }
        if first.network != fs::read_link("/proc/self/ns/net").ok() {
            return Err(NoService::OtherNetwork);
        }
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        Ok(address)
    }
}

/// The address and the inode in a row of the kernel's table of sockets, which prints addresses as native words.
fn listener(row: &str) -> Option<(SocketAddr, &str)> {
    let fields: Vec<_> = row.split_whitespace().collect();
    let (address, port) = fields.get(1).filter(|_| fields.get(3) == Some(&LISTENING))?.split_once(':')?;
    let word = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().map(u32::to_ne_bytes);
    let bytes = address.as_bytes().chunks(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = <[u8; 4]>::try_from(&*bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from)).ok()?;
    Some((SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?), fields.get(9)?))
}

/// The report in JSON, which lists every rank, or as text from a release before 2.28.7.
pub fn report(address: SocketAddr) -> io::Result<String> {
    let mut session = Session::open(address)?;
    if !session.ask("SET FORMAT json").is_ok_and(|answer| answer.starts_with("OK")) {
        drop(session);
        return Session::open(address)?.status();
    }
    session.status()
}

struct Session(BufReader<TcpStream>);

impl Session {
    fn open(address: SocketAddr) -> io::Result<Self> {
        let attempt = || {
            let mut session = Self(BufReader::new(TcpStream::connect_timeout(&address, GREETING_LIMIT)?));
            match session.ask("CLIENT PROTOCOL 2")?.starts_with("SERVER PROTOCOL") {
                true => Ok(session),
                false => Err(io::Error::other("the answer is not that of RAS")),
            }
        };
        (1..ATTEMPTS).fold(attempt(), |session, _| session.or_else(|_| attempt()))
    }

    fn ask(&mut self, command: &str) -> io::Result<String> {
        self.0.get_ref().set_read_timeout(Some(GREETING_LIMIT))?;
        self.0.get_ref().write_all(format!("{command}\n").as_bytes())?;
        let mut answer = String::new();
        (&mut self.0).take(256).read_line(&mut answer).map_err(in_words)?;
        Ok(answer)
    }

    fn status(mut self) -> io::Result<String> {
        self.0.get_ref().write_all(b"VERBOSE STATUS\n")?;
        let (start, mut report) = (Instant::now(), Vec::new());
        loop {
            let left = REPORT_LIMIT.saturating_sub(start.elapsed());
            if left.is_zero() || report.len() as u64 > LARGEST_REPORT {
                return Err(io::Error::other("its report did not end"));
            }
            self.0.get_ref().set_read_timeout(Some(left))?;
            let part = self.0.fill_buf().map_err(in_words)?;
            if part.is_empty() {
                return Ok(String::from_utf8_lossy(&report).into_owned());
            }
            report.extend_from_slice(part);
            self.0.consume(self.0.buffer().len());
        }
    }
}

fn in_words(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::WouldBlock { io::Error::other("it gave no answer in time") } else { error }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn only_listening_sockets_are_read_from_the_kernel_s_tables() {
        let row = |address, state| format!("0: {address}:6D7C 0:0 {state} 0:0 00:0 0 1000 0 4242 1");
        let read = |row: String| listener(&row).map(|(address, inode)| format!("{address} {inode}"));
        assert_eq!(read(row("0100007F", "0A")).unwrap(), "127.0.0.1:28028 4242");
        assert_eq!(read(row("00000000000000000000000001000000", "0A")).unwrap(), "[::1]:28028 4242");
        assert_eq!(read(row("0100007F", "01")), None);
    }
}
