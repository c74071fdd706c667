//! Connects every process of a job to process 0.
//!
//! Both ends prove that they hold the job's key before anything else is read, and each caller has
//! a thread of its own until then, so a stranger can neither join nor hold the job up.

use std::{
    collections::BTreeMap,
    env,
    io::{self, BufReader, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use busbw_host::{channel, network};
use busbw_model::job::Interface;
use busbw_stored::results::FailureKind;
use hmac_sha256::{HMAC, Hash};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Launch, Route, pmi, pmix::Pmix};
use crate::{Outcome, failure};

/// The variable whose value, if set, becomes part of the key.
pub const TOKEN_VARIABLE: &str = "BUSBW_TOKEN";

const HANDSHAKE_TIME: Duration = Duration::from_secs(5);
const CONNECT_TIME: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(5);
/// Derived ports lie below those that Linux hands out, and below Kubernetes' node ports.
const DERIVED_PORTS: std::ops::Range<u16> = 20_000..28_000;
/// PMI-1 values hold 1024 characters.
const MOST_ADDRESSES: usize = 16;

type Key = [u8; 32];

/// What a process says of itself once it has proved its key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub process: u32,
    pub processes: u32,
    pub host: String,
    /// What all must agree on, by name. It is plain text, so that any release can read it.
    pub terms: BTreeMap<String, String>,
}

/// A proven connection.
pub type Connection = BufReader<TcpStream>;

/// The outcome of the rendezvous.
pub enum Joined {
    /// At process 0: those who came in time, in order.
    Hub(Vec<(Hello, Connection)>),
    Spoke(Connection),
}

/// Where process 0 listens, and the secret of the job.
struct Invitation {
    secret: String,
    addresses: Vec<SocketAddr>,
}

/// Waits up to `limit` for the job's processes to find each other.
pub fn join(launch: &Launch, terms: BTreeMap<String, String>, limit: Duration) -> Outcome<Joined> {
    let deadline = Instant::now() + limit;
    let explain = |error: io::Error| {
        let message = format!(
            "the ranks cannot find each other ({}): {error}. Name a place to meet with --rendezvous HOST:PORT",
            launch.launcher
        );
        failure(FailureKind::Setup, message)
    };
    // Name servers and launchers can both hang, and neither takes a deadline.
    let (sender, receiver) = mpsc::channel();
    let arranging = launch.clone();
    thread::spawn(move || sender.send(arrange(&arranging)));
    let late = |_| io::Error::other(format!("not all had started after {} s", limit.as_secs()));
    let (listener, invitation) = receiver.recv_timeout(limit).map_err(late).flatten().map_err(explain)?;

    let key = HMAC::mac(&invitation.secret, env::var(TOKEN_VARIABLE).unwrap_or_default());
    if let Some(listener) = listener {
        return admit(&listener, key, launch.processes, deadline).map(Joined::Hub).map_err(explain);
    }
    let hello = Hello { process: launch.process, processes: launch.processes, host: network::host_name(), terms };
    let mut last_error = String::new();
    for address in invitation.addresses.iter().cycle().take_while(|_| Instant::now() < deadline) {
        match call_hub(*address, key, &hello) {
            Ok(connection) => return Ok(Joined::Spoke(connection)),
            Err(error) => last_error = format!("{address}: {error}"),
        }
        thread::sleep(POLL * 10);
    }
    let message = format!(
        "rank 0 was not reached within {} s ({last_error}); check that it runs, that no firewall is in between, \
         and that {TOKEN_VARIABLE} is the same for all",
        limit.as_secs()
    );
    Err(failure(FailureKind::Stall, message))
}

/// Opens process 0's listener, and lets every process know of it.
fn arrange(launch: &Launch) -> io::Result<(Option<TcpListener>, Invitation)> {
    arrange_by(launch, &launch.route).or_else(|error| match (&launch.route, &launch.first_host_of_step) {
        // A container may lack PMIx's library, or the launcher's socket.
        (Route::Pmi(_) | Route::Pmix, Some(host)) => arrange_by(launch, &Route::Host(host.clone())),
        _ => Err(error),
    })
}

fn arrange_by(launch: &Launch, route: &Route) -> io::Result<(Option<TcpListener>, Invitation)> {
    let hash = Hash::hash(launch.identity.as_bytes());
    let port = DERIVED_PORTS.start + u16::from_be_bytes([hash[0], hash[1]]) % DERIVED_PORTS.len() as u16;
    let loopback = vec![(Ipv4Addr::LOCALHOST, port).into()];
    let (addresses, is_local): (Vec<SocketAddr>, _) = match route {
        Route::Address(address) => {
            let addresses: Vec<_> = address.to_socket_addrs()?.collect();
            // Debian maps a host's own name to a loopback address that others do not see.
            let is_local =
                address.starts_with("localhost:") || address.parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback());
            (addresses, is_local)
        }
        Route::Host(_) if launch.is_local => (loopback, true),
        Route::Host(host) => ((host.as_str(), port).to_socket_addrs()?.collect(), false),
        Route::Pmi(descriptor) => return publish(launch, |offer| pmi::broadcast(*descriptor, offer)),
        Route::Pmix => match Pmix::load() {
            Ok(pmix) => return publish(launch, |offer| pmix.broadcast(offer)),
            // Some builds of Open MPI keep their PMIx to themselves.
            Err(_) if launch.is_local => (loopback, true),
            Err(error) => return Err(error),
        },
        Route::Unknown => return Err(io::Error::other("the launcher does not say where rank 0 runs")),
    };
    let first =
        *addresses.iter().min_by_key(|it| it.is_ipv6()).ok_or_else(|| io::Error::other("the host has no address"))?;
    let everywhere = if first.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let listen = || {
        let address = if is_local { first } else { (everywhere, first.port()).into() };
        TcpListener::bind(address).map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))
    };
    Ok(((launch.process == 0).then(listen).transpose()?, Invitation { secret: launch.identity.clone(), addresses }))
}

/// With a launcher that carries values, the port can be any free one and the secret a random one.
fn publish(
    launch: &Launch,
    broadcast: impl FnOnce(Option<&str>) -> io::Result<String>,
) -> io::Result<(Option<TcpListener>, Invitation)> {
    let (mut listener, mut offer) = (None, None);
    if launch.process == 0 {
        let mut addresses = if launch.is_local { Vec::new() } else { own_addresses() };
        let bound = match addresses.first() {
            None => Ipv4Addr::LOCALHOST.into(),
            Some(IpAddr::V4(_)) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
            Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
        };
        addresses.extend(addresses.is_empty().then_some(bound));
        let port = listener.insert(TcpListener::bind((bound, 0))?).local_addr()?.port();
        let places = addresses.into_iter().take(MOST_ADDRESSES).map(|address| SocketAddr::new(address, port));
        offer = Some(format!("{},{}", hex::encode(random()?), places.format(",")));
    }
    let text = broadcast(offer.as_deref())?;
    let (secret, places) = text.split_once(',').unwrap_or_default();
    let addresses = places.split(',').map(str::parse).try_collect().map_err(io::Error::other)?;
    Ok((listener, Invitation { secret: secret.to_owned(), addresses }))
}

/// This host's addresses, the likeliest first: those of the interfaces that NCCL is told to use.
fn own_addresses() -> Vec<IpAddr> {
    let preferred = Interface::preferred(&network::addresses(), env::var("NCCL_SOCKET_IFNAME").ok().as_deref());
    preferred.into_iter().map(|(address, _)| address).filter(|address| !address.is_loopback()).collect()
}

/// Accepts callers until every process has come or time is up.
fn admit(listener: &TcpListener, key: Key, processes: u32, deadline: Instant) -> io::Result<Vec<(Hello, Connection)>> {
    network::allow_many_sockets();
    listener.set_nonblocking(true)?;
    let (sender, proven) = mpsc::channel::<(Hello, Connection)>();
    let mut joined = BTreeMap::new();
    while joined.len() + 1 < processes as usize && Instant::now() < deadline {
        // An error here is one caller's, or a lack of descriptors that passes as strangers time out.
        if let Ok((stream, _)) = listener.accept() {
            let sender = sender.clone();
            drop(
                thread::Builder::new()
                    .spawn(move || answer_caller(stream, key).map(|caller| drop(sender.send(caller)))),
            );
        } else {
            thread::sleep(POLL);
        }
        for caller in proven.try_iter().filter(|(hello, _)| (1..processes).contains(&hello.process)) {
            joined.entry(caller.0.process).or_insert(caller);
        }
    }
    Ok(joined.into_values().collect())
}

fn answer_caller(stream: TcpStream, key: Key) -> io::Result<(Hello, Connection)> {
    let mut connection = prove(stream, key, b"hub", b"spoke")?;
    let hello = channel::receive(&mut connection)?;
    connection.get_ref().set_read_timeout(None)?;
    Ok((hello, connection))
}

fn call_hub(address: SocketAddr, key: Key, hello: &Hello) -> io::Result<Connection> {
    let connection = prove(TcpStream::connect_timeout(&address, CONNECT_TIME)?, key, b"spoke", b"hub")?;
    channel::send(connection.get_ref(), hello)?;
    connection.get_ref().set_read_timeout(None)?;
    Ok(connection)
}

/// Each end signs the other's challenge and its own role, so that no answer can be played back.
fn prove(mut stream: TcpStream, key: Key, own_role: &[u8], other_role: &[u8]) -> io::Result<Connection> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(HANDSHAKE_TIME))?;
    stream.set_write_timeout(Some(HANDSHAKE_TIME))?;
    let mut swap = |ours: [u8; 32]| -> io::Result<[u8; 32]> {
        let mut theirs = [0; 32];
        stream.write_all(&ours)?;
        stream.read_exact(&mut theirs)?;
        Ok(theirs)
    };
    let challenge = random()?;
    let their_challenge = swap(challenge)?;
    let proof = swap(HMAC::mac([own_role, &their_challenge].concat(), key))?;
    if !HMAC::verify([other_role, &challenge].concat(), key, &proof) {
        return Err(io::Error::other("it belongs to another job"));
    }
    Ok(BufReader::new(stream))
}

fn random() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    std::fs::File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(bytes)
}
