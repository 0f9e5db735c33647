//! What an ensemble does when all, some or one of its servers are restored.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;
use std::{fs, thread};

use tempfile::TempDir;
use zabra::proto::{ConnectRequest, ConnectResponse, Reader, SessionId, Zxid};
use zabra::zab::Limits;
use zabra_launcher::{Addresses, Ensemble, Member};
use zabra_recipes::zookeeper_client::Client;
use zabra_recipes::zookeeper_client::CreateMode::{Ephemeral, Persistent};

use crate::support::{PATIENCE, PROGRAM, connect, create, eventually, run, top_names, wait};

/// A long quorum timeout keeps a busy machine from causing elections.
const SETTINGS: &str = "quorum.timeoutMs=5000\nmaxSessionTimeout=120000";
/// A leader catches a follower up from its log, or when that is purged, with a snapshot.
const LOG_KEPT_AND_PURGED: [bool; 2] = [false, true];
const RESTORED_ALONE: &str = "was restored from a backup";

/// Three stopped servers that have `/after`, `/before` and the ephemeral `/held`, and a backup
/// that lacks `/after`.
struct Scene {
    ensemble: Ensemble,
    directory: TempDir,
    is_purging: bool,
}

impl Scene {
    fn new(is_purging: bool) -> Self {
        let (directory, addresses) = (TempDir::new().unwrap(), Addresses::private(3).unwrap());
        let settings = format!("{SETTINGS}\nsnapCount={}", if is_purging { 2 } else { 0 });
        let ensemble = Ensemble::new(PROGRAM.as_ref(), directory.path(), &addresses, &settings);
        let mut scene = Self { ensemble, directory, is_purging };
        scene.start_all();
        let client = connect(&scene.address(1));
        let lasting = Client::connector().with_session_timeout(2 * PATIENCE).with_detached();
        create(&wait(lasting.connect(&scene.address(1))).unwrap(), "/held", Ephemeral);
        // The last record of the log, which only the server knows to be committed.
        create(&client, "/before", Persistent);
        let backup = format!("backup file --force --data-dir 1 --server {}", scene.address(1));
        eventually("the log has it", || (!scene.run(&backup).contains("behind")).then_some(()));
        create(&client, "/after", Persistent);
        scene.outrun_the_log();
        for id in 1..=3 {
            eventually("all have it", || scene.names(id).contains("after").then_some(()));
        }
        scene.ensemble.stop();
        scene
    }

    /// Writes until no running server has the start of its log, in memory or on disk.
    fn outrun_the_log(&self) {
        let client = connect(&self.address(1));
        let first = |m: &Member| m.data_dir().join("wal/wal-0000000000000001.seg");
        let running = || self.ensemble.members.iter().filter(|member| member.is_running());
        let mut in_memory = Limits::default().recent_bytes as i64;
        eventually("the log is purged", || {
            if !self.is_purging || in_memory < 0 && !running().any(|m| first(m).exists()) {
                return Some(());
            }
            in_memory -= 200_000;
            wait(client.set_data("/before", &[7; 200_000], None)).unwrap();
            None
        });
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        run(self.directory.path(), arguments, 0)
    }

    fn member(&mut self, id: usize) -> &mut Member {
        &mut self.ensemble.members[id - 1]
    }

    fn address(&self, id: usize) -> String {
        self.ensemble.members[id - 1].addresses.client.to_string()
    }

    fn names(&self, id: usize) -> String {
        top_names(&self.address(id))
    }

    fn wipe(&mut self, id: usize) {
        fs::remove_dir_all(self.member(id).data_dir()).unwrap();
    }

    fn restore(&mut self, id: usize, options: &str) {
        self.wipe(id);
        self.run(&format!("restore file {id} {options}"));
    }

    #[track_caller]
    fn start_all(&mut self) {
        self.ensemble.start(|| Ok(())).unwrap();
    }

    fn spawn(&mut self, ids: &[usize]) {
        ids.iter().for_each(|&id| self.member(id).spawn().unwrap());
    }

    #[track_caller]
    fn assert_serve(&mut self, ids: &[usize], names: &str) {
        for &id in ids {
            eventually("it serves", || self.member(id).mode());
            assert_eq!(self.names(id), names, "on server {id}");
        }
    }

    #[track_caller]
    fn assert_stops_unserved(&mut self, id: usize, words: &str) {
        let ended = eventually("it stops", || self.member(id).check_alive().err());
        assert!(ended.to_string().contains(words), "{ended}");
        let log = fs::read_to_string(self.member(id).log_file()).unwrap();
        assert!(!log.rsplit("recovered").next().unwrap().contains("serving clients"), "{log}");
    }

    /// Sends a handshake, and returns the answer unless the server hangs up.
    fn greet(&self, last_zxid_seen: Zxid, of: ConnectResponse) -> Option<ConnectResponse> {
        let (session, password, mut bytes) = (of.session, Some(of.password), Vec::new());
        ConnectRequest { last_zxid_seen, timeout_ms: 120_000, session, password, read_only: None }
            .encode(&mut bytes);
        let mut socket = TcpStream::connect(self.address(1)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(&bytes).unwrap();
        let mut answer = [0; 40];
        socket.read_exact(&mut answer).ok()?;
        Some(Reader::new(&answer[4..]).read().unwrap())
    }
}

#[test]
fn all_restored_serve_the_backup_and_tell_earlier_clients_that_they_expired() {
    let mut scene = Scene::new(false);
    scene.start_all();
    // The second round restores the same backup over a history that began with it.
    for _ in 0..2 {
        let session = scene.greet(Zxid::ZERO, ConnectResponse::default()).unwrap();
        let seen = create(&connect(&scene.address(1)), "/lost", Persistent);
        assert_eq!(scene.greet(seen, session).unwrap().session, session.session);
        scene.ensemble.stop();

        // The epoch counts seconds.
        thread::sleep(Duration::from_secs(2));
        (1..=3).for_each(|id| scene.restore(id, ""));
        scene.start_all();
        scene.assert_serve(&[1, 2, 3], "before");
        assert_eq!(scene.greet(seen, session).expect("locked out").session, SessionId::NONE);
    }
}

#[test]
fn one_restored_stops_while_the_others_go_on_until_it_is_emptied() {
    for is_purging in LOG_KEPT_AND_PURGED {
        let mut scene = Scene::new(is_purging);
        scene.restore(3, "");
        scene.spawn(&[1, 2]);
        scene.assert_serve(&[1, 2], "after before held");
        for _ in 0..2 {
            scene.spawn(&[3]);
            scene.assert_stops_unserved(3, RESTORED_ALONE);
        }
        scene.wipe(3);
        scene.start_all();
        scene.assert_serve(&[1, 2, 3], "after before held");
    }
}

#[test]
fn two_restored_wait_for_the_third_and_stop_if_it_has_its_old_data() {
    for is_purging in LOG_KEPT_AND_PURGED {
        let mut scene = Scene::new(is_purging);
        (2..=3).for_each(|id| scene.restore(id, ""));
        // Meeting the third must not make them a quorum of their own the next time.
        for _ in 0..2 {
            scene.spawn(&[2, 3]);
            thread::sleep(Duration::from_secs(1));
            assert!(!scene.ensemble.members.iter().any(Member::is_serving));
            scene.spawn(&[1]);
            // The first to stop may leave the other without a leader.
            let ended = eventually("one stops", || scene.ensemble.check_alive().err());
            assert!(ended.to_string().contains(RESTORED_ALONE), "{ended}");
            assert!(!scene.ensemble.members.iter().any(Member::is_serving));
            scene.ensemble.stop();
        }
        scene.restore(1, "");
        scene.start_all();
        scene.assert_serve(&[1, 2, 3], "before");
    }
}

#[test]
fn an_empty_server_takes_the_restored_data_and_old_data_that_returns_is_never_served() {
    for is_purging in LOG_KEPT_AND_PURGED {
        let mut scene = Scene::new(is_purging);
        let (data, old_data) = (scene.member(3).data_dir(), scene.directory.path().join("old"));
        fs::rename(&data, &old_data).unwrap();
        (1..=2).for_each(|id| scene.restore(id, ""));
        scene.start_all();
        scene.assert_serve(&[1, 2, 3], "before");

        scene.member(3).stop();
        scene.outrun_the_log();
        scene.wipe(3);
        fs::rename(&old_data, &data).unwrap();
        scene.spawn(&[3]);
        if is_purging {
            scene.assert_serve(&[3], "before");
        } else {
            scene.assert_stops_unserved(3, "not in the history of leader");
        }
        scene.assert_serve(&[1, 2], "before");
    }
}

#[test]
fn servers_restored_to_different_points_never_both_serve() {
    let mut scene = Scene::new(false);
    (1..=2).for_each(|id| scene.restore(id, ""));
    scene.restore(3, "--to-zxid 0x100000001");
    scene.spawn(&[1, 2, 3]);
    let ended = eventually("one stops", || scene.ensemble.check_alive().err()).to_string();
    assert!(ended.contains(RESTORED_ALONE), "{ended}");
    if ended.starts_with("server 3") {
        scene.assert_serve(&[1, 2], "before");
    }
    assert!(!scene.member(3).is_serving());
}
