//! Several servers that know each other.

use std::net::SocketAddr;
use std::ops::{Index, IndexMut};

use rustix::process::Signal;
use zookeeper_client::Client;

use super::{RUNTIMES, Server, connect, eventually, free_address, wait_until};

/// Unless the settings say otherwise, its members differ in driver and number of loops.
pub struct Ensemble {
    pub servers: Vec<Server>,
    /// Where each listens for the others.
    pub peer_addresses: Vec<SocketAddr>,
    ids: Vec<u32>,
}

impl Ensemble {
    /// Not yet started.
    pub fn new(ids: impl IntoIterator<Item = u32>, settings: &str) -> Self {
        let ids: Vec<_> = ids.into_iter().collect();
        let member = |(id, runtime): (&u32, &&str)| {
            let server = Server::new(&format!("{runtime}\n{settings}"));
            server.write_file("data/myid", &id.to_string());
            server
        };
        let ensemble = Self {
            servers: ids.iter().zip(RUNTIMES.iter().cycle()).map(member).collect(),
            peer_addresses: ids.iter().map(|_| free_address()).collect(),
            ids,
        };
        (0..ensemble.ids.len()).for_each(|index| ensemble.configure(&ensemble.line(index, None)));
        ensemble
    }

    #[track_caller]
    pub fn of(size: u32, settings: &str) -> Self {
        let mut ensemble = Self::new(1..=size, settings);
        ensemble.start();
        ensemble
    }

    /// A member's `server.N` line, with its true host unless another is given.
    pub fn line(&self, index: usize, host: Option<&str>) -> String {
        let address = self.peer_addresses[index];
        let host = host.map_or(address.ip().to_string(), String::from);
        format!("server.{}={host}:{}:{}", self.ids[index], address.port(), 3_888 + index)
    }

    pub fn configure(&self, settings: &str) {
        self.servers.iter().for_each(|server| server.configure(settings));
    }

    /// Tells every server that it is new, so that a majority need not wait for the rest.
    pub fn initialize(&self) {
        self.servers.iter().for_each(|server| server.write_file("data/initialize", ""));
    }

    /// Starts those that are down, and returns once all serve.
    #[track_caller]
    pub fn start(&mut self) {
        self.start_only(0..self.servers.len());
    }

    #[track_caller]
    pub fn start_only(&mut self, indexes: impl IntoIterator<Item = usize> + Clone) {
        for index in indexes.clone() {
            if !self[index].is_running() {
                self[index].spawn();
            }
        }
        for index in indexes {
            self[index].wait_until_serving();
        }
    }

    /// All at once, so that none outlives another for long enough to help.
    pub fn kill(&mut self) {
        self.servers.iter().for_each(|server| server.signal(Signal::KILL));
        self.servers.iter_mut().for_each(Server::kill);
    }

    pub fn running(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.is_running())
    }

    #[track_caller]
    pub fn leader(&self) -> usize {
        let leads =
            |server: &Server| server.is_running() && server.mode().is_some_and(|m| m == "leader");
        eventually("a server leads", || self.servers.iter().position(leads))
    }

    /// Of three servers: the leader, and the two others.
    #[track_caller]
    pub fn roles(&self) -> (usize, [usize; 2]) {
        let leader = self.leader();
        (leader, [(leader + 1) % 3, (leader + 2) % 3])
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        connect(self.running())
    }

    /// Waits until all that run have the same zxid and the same digest of their data.
    #[track_caller]
    pub fn assert_converges(&self) {
        wait_until("the replicas are equal", || {
            let hashes: Vec<_> = self.running().map(|server| server.word("hash")).collect();
            hashes.iter().all(|hash| hash.contains(": ") && *hash == hashes[0])
        });
    }
}

impl Index<usize> for Ensemble {
    type Output = Server;

    fn index(&self, index: usize) -> &Server {
        &self.servers[index]
    }
}

impl IndexMut<usize> for Ensemble {
    fn index_mut(&mut self, index: usize) -> &mut Server {
        &mut self.servers[index]
    }
}
