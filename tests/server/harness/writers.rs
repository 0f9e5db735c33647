//! Pipelined writes whose effects can be audited.
//!
//! Each write creates a sequential node named for its writer and its number. So a write that is
//! applied twice leaves two nodes, and the sequence numbers show the order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};

use zookeeper_client::Client;

use super::{Nodes, SEQUENTIAL, Server, Wait, wait_until};

const PIPELINE: usize = 32;

pub struct Writers {
    writers: Vec<Writer>,
    should_stop: Arc<AtomicBool>,
}

struct Writer {
    acknowledged: Arc<AtomicUsize>,
    thread: JoinHandle<Vec<bool>>,
}

/// For each writer, whether each of its writes was acknowledged.
pub struct Ledger(Vec<Vec<bool>>);

impl Writers {
    /// Returns once all are writing.
    #[track_caller]
    pub fn start(clients: impl IntoIterator<Item = Client>) -> Self {
        let should_stop = Arc::new(AtomicBool::new(false));
        let start = |(index, client): (usize, Client)| {
            client.make(&directory(index), b"");
            let acknowledged = Arc::new(AtomicUsize::new(0));
            let (count, should_stop) = (acknowledged.clone(), should_stop.clone());
            let thread = thread::spawn(move || write(&client, index, &count, &should_stop));
            Writer { acknowledged, thread }
        };
        let writers = clients.into_iter().enumerate().map(start).collect();
        let writers = Self { writers, should_stop };
        writers.advance();
        writers
    }

    /// Waits until each has had writes acknowledged that it sent after this call.
    #[track_caller]
    pub fn advance(&self) {
        let counts = || self.writers.iter().map(|writer| writer.acknowledged.load(Relaxed));
        let goals: Vec<_> = counts().map(|count| count + 4 * PIPELINE).collect();
        wait_until("the writers advance", || {
            counts().zip(&goals).all(|(count, &goal)| count >= goal)
        });
    }

    #[track_caller]
    pub fn finish(mut self) -> Ledger {
        self.advance();
        self.should_stop.store(true, Relaxed);
        Ledger(self.writers.drain(..).map(|writer| writer.thread.join().unwrap()).collect())
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.should_stop.store(true, Relaxed);
    }
}

fn directory(writer: usize) -> String {
    format!("/writer-{writer}")
}

fn write(
    client: &Client,
    index: usize,
    count: &AtomicUsize,
    should_stop: &AtomicBool,
) -> Vec<bool> {
    let mut outcomes = Vec::new();
    while !should_stop.load(Relaxed) && !client.state().is_terminated() {
        let path = |offset| format!("{}/{}-", directory(index), outcomes.len() + offset);
        let paths: Vec<_> = (0..PIPELINE).map(path).collect();
        let sent: Vec<_> =
            paths.iter().map(|path| client.create(path, b"x", &SEQUENTIAL)).collect();
        for reply in sent {
            let is_acknowledged = reply.wait().is_ok();
            count.fetch_add(is_acknowledged.into(), Relaxed);
            outcomes.push(is_acknowledged);
        }
    }
    outcomes
}

impl Ledger {
    pub fn unacknowledged(&self) -> usize {
        self.0.iter().flatten().filter(|&&is_acknowledged| !is_acknowledged).count()
    }

    /// Each server has every acknowledged write, none twice, and all in the order of sending.
    #[track_caller]
    pub fn audit<'a>(&self, servers: impl IntoIterator<Item = &'a Server>) {
        for client in servers.into_iter().map(Server::client) {
            for (writer, outcomes) in self.0.iter().enumerate() {
                let mut names = client.children(&directory(writer));
                names.sort_by_cached_key(|name| name.split_once('-').unwrap().1.to_owned());
                let number = |name: &String| name.split_once('-').unwrap().0.parse().unwrap();
                let applied: Vec<usize> = names.iter().map(number).collect();
                let disorder = applied.windows(2).find(|pair| pair[0] >= pair[1]);
                assert_eq!(disorder, None, "writer {writer}: applied twice, or out of order");
                let is_lost = |&n: &usize| outcomes[n] && applied.binary_search(&n).is_err();
                assert_eq!((0..outcomes.len()).find(is_lost), None, "writer {writer}: lost");
            }
        }
    }
}
