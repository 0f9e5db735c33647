//! `status`, `top`, `leader transfer`, `ensemble` and `snapshot take`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;
use zabra::state::digest_id;
use zabra_launcher::{Addresses, Ensemble};
use zabra_recipes::zookeeper_client::CreateMode;

use crate::support::{PROGRAM, command, connect, create, eventually, run, wait};

const AS_SUPER: &str = "--auth-file super.auth";

struct Site {
    ensemble: Ensemble,
    home: TempDir,
}

impl Site {
    fn start(size: u16, settings: &str) -> Self {
        let home = TempDir::new().unwrap();
        fs::write(home.path().join("super.auth"), "super:pässword\n").unwrap();
        fs::write(home.path().join("wrong.auth"), "super:guess").unwrap();
        let digest = String::from_utf8(digest_id("super:pässword".as_bytes())).unwrap();
        let settings = format!(
            "quorum.timeoutMs=5000\nDigestAuthenticationProvider.superDigest={digest}\n{settings}"
        );
        let addresses = Addresses::private(size).unwrap();
        let mut ensemble = Ensemble::new(PROGRAM.as_ref(), home.path(), &addresses, &settings);
        ensemble.start(|| Ok(())).unwrap();
        Self { ensemble, home }
    }

    fn address(&self, index: usize) -> String {
        self.ensemble.members[index].addresses.client.to_string()
    }

    /// Names only the first server.
    #[track_caller]
    fn run(&self, arguments: &str, status: i32) -> String {
        run(self.home.path(), &format!("--server {} {arguments}", self.address(0)), status)
    }

    fn leader(&self) -> u32 {
        let mut members = self.ensemble.members.iter();
        members.find(|member| member.mode().is_some_and(|mode| mode == "leader")).unwrap().id
    }

    /// Each server has a client that writes `/hot`, and that fails the test on any error.
    fn under_load(&self, work: impl FnOnce()) {
        struct Ending<'a>(&'a AtomicBool);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        create(&connect(&self.address(0)), "/hot", CreateMode::Persistent);
        let has_ended = &AtomicBool::new(false);
        thread::scope(|scope| {
            let _ending = Ending(has_ended);
            for client in (0..self.ensemble.members.len()).map(|i| connect(&self.address(i))) {
                scope.spawn(move || {
                    while !has_ended.load(Relaxed) {
                        for write in [(); 8].map(|()| client.set_data("/hot", b"x", None)) {
                            wait(write).unwrap();
                        }
                    }
                });
            }
            work();
        });
    }
}

fn parse(text: String) -> Value {
    serde_json::from_str(&text).unwrap()
}

fn column(report: &Value, field: &str) -> Value {
    report["members"].as_array().unwrap().iter().map(|member| member[field].clone()).collect()
}

#[track_caller]
fn assert_one_line(text: String, phrase: &str) {
    assert!(text.contains(phrase) && text.contains("; ") && text.lines().count() == 1, "{text}");
}

/// A client port that has one answer to `srvr`, and one to any other word.
fn mock(summary: &str, other: String) -> SocketAddr {
    let (listener, summary) = (TcpListener::bind("127.0.0.1:0").unwrap(), summary.to_owned());
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut word = [0; 4];
            stream.read_exact(&mut word).unwrap();
            stream.write_all(if &word == b"srvr" { &summary } else { &other }.as_bytes()).unwrap();
        }
    });
    address
}

/// Answers as one of the servers does, but for `change`.
fn altered(site: &Site, index: usize, change: impl FnOnce(&mut Value)) -> SocketAddr {
    let mut stream = std::net::TcpStream::connect(site.address(index)).unwrap();
    stream.write_all(b"zabr").unwrap();
    let mut figures = serde_json::from_reader(stream).unwrap();
    change(&mut figures);
    mock("Zookeeper version: 3.9.4-zabra-0\nMode: follower\n", figures.to_string())
}

#[test]
fn status_finds_every_member_and_tells_what_is_wrong() {
    let mut site = Site::start(3, "admin.enableServer=false");
    site.under_load(|| {
        eventually("digests are compared while writes go on", || {
            let report = parse(site.run("status --json", 0));
            (column(&report, "digestAgrees") == json!([true, true, true])).then_some(())
        });
    });
    let text = site.run("status", 0);
    assert!(text.ends_with("All is well.\n") && text.matches("follower").count() == 2, "{text}");
    assert_one_line(site.run(&format!("snapshot take {AS_SUPER}"), 2), "admin.enableServer");

    site.ensemble.members[2].kill();
    eventually("the others miss it", || {
        let arguments = format!("--server {} status", site.address(0));
        let output = command(site.home.path(), &arguments).output().unwrap();
        let down = format!("server 3 ({}) is down: connection refused\n", site.address(2));
        (output.status.code() == Some(1) && output.stdout.ends_with(down.as_bytes())).then_some(())
    });
    site.ensemble.members[1].kill();
    eventually("the last has no quorum", || {
        let report = parse(site.run("status --json", 1));
        (column(&report, "role") == json!(["looking", "down", "down"])).then_some(())
    });
    assert_one_line(site.run(&format!("leader transfer {AS_SUPER}"), 2), "no leader");
    site.ensemble.members[0].kill();
    for arguments in ["status", "top", "leader transfer", "snapshot take"] {
        assert_one_line(site.run(arguments, 2), "connection refused");
    }
}

#[test]
fn status_names_the_member_that_differs_or_lags() {
    let site = Site::start(3, "");
    let leader = site.leader() as usize - 1;
    let status = |address, options| {
        run(site.home.path(), &format!("--server {address} status --json {options}"), 1)
    };
    let differing = altered(&site, 0, |figures| {
        let fingerprints = figures["fingerprints"].as_object_mut().unwrap();
        fingerprints.values_mut().for_each(|fingerprint| *fingerprint = "0".into());
    });
    assert_eq!(column(&parse(status(differing, "")), "digestAgrees"), json!([false, true, true]));
    let ahead =
        altered(&site, leader, |figures| figures["members"][(leader + 1) % 3]["lag"] = 9.into());
    assert!(status(ahead, "--max-lag 8").contains("is 9 transactions behind"));
}

#[test]
fn against_zookeeper_status_and_top_show_what_srvr_tells() {
    let server = |zxid, mode| {
        let summary =
            format!("Zookeeper version: 3.9.5\nReceived: 4\nZxid: {zxid}\nMode: {mode}\n");
        mock(&summary, String::new())
    };
    let servers =
        format!("{},{}", server("0x200000010", "leader"), server("0x20000000d", "follower"));
    let ask =
        |arguments, status| run(".".as_ref(), &format!("--server {servers} {arguments}"), status);
    assert_eq!(column(&parse(ask("status --json", 0)), "lag"), json!([0, 3]));
    let top = parse(ask("top --once --json --interval 0.1", 0));
    assert_eq!(column(&top, "requestsPerSecond"), json!([0, 0]));
    assert_one_line(ask("leader transfer", 2), "not a Zabra server");
}

#[test]
fn a_silent_or_foreign_port_or_a_malformed_address_gets_one_line() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (server, timeout, cause) in [
        (silent.local_addr().unwrap().to_string(), 0.2, "no answer in time"),
        (mock("\x1b[2JHello\n", String::new()).to_string(), 60.0, "as a client port does"),
        ("127.0.0.1:port".into(), 60.0, "HOST:PORT"),
    ] {
        let arguments = format!("--server {server} status --timeout {timeout}");
        assert_one_line(run(".".as_ref(), &arguments, 2), cause);
    }
}

#[test]
fn the_leader_moves_under_load_with_no_client_error() {
    let site = Site::start(3, "");
    assert_one_line(site.run("leader transfer", 2), "ZABRA_AUTH");
    assert_one_line(site.run("leader transfer --auth-file wrong.auth", 2), "super user");
    assert_one_line(site.run(&format!("leader transfer --to 7 {AS_SUPER}"), 2), "voter");
    site.under_load(|| {
        for to in [1, 2, 2, 3, 1] {
            site.run(&format!("leader transfer --to {to} {AS_SUPER}"), 0);
            assert_eq!(site.leader(), to);
            site.run("status", 0);
        }
        site.run(&format!("leader transfer {AS_SUPER}"), 0);
        assert_ne!(site.leader(), 1);
    });
}

#[test]
fn top_shows_rates_to_anyone_and_paths_to_an_operator() {
    let site = Site::start(3, "");
    site.under_load(|| {
        let top = eventually("every server is seen to work", || {
            let top = parse(site.run(&format!("top --once --json --interval 0.3 {AS_SUPER}"), 0));
            let is_busy =
                |index: usize| top["members"][index]["writesPerSecond"].as_u64() > Some(0);
            ((0..3).all(is_busy) && top["clients"][2].is_object()).then_some(top)
        });
        assert_eq!((&top["paths"][0]["path"], &top["notes"]), (&json!("/hot"), &json!([])));
        let text = site.run("top --once --interval 0.1", 0);
        assert!(text.contains("leader") && text.matches("ZABRA_AUTH").count() == 1, "{text}");
        assert!(!text.contains("/hot") && !text.contains('\x1b'));
    });
}

#[test]
fn snapshot_take_asks_the_named_server_and_no_other_process() {
    let site = Site::start(3, "");
    let snapshots = |index: usize| {
        let files = fs::read_dir(site.ensemble.members[index].data_dir().join("state")).unwrap();
        files.flatten().filter(|file| file.path().extension() == Some("snap".as_ref())).count()
    };
    assert!(site.run(&format!("snapshot take {AS_SUPER}"), 0).contains("took a snapshot"));

    // As through a tunnel, where the HTTP address that is announced is someone else's here.
    let other = site.ensemble.members[1].addresses.http;
    let tunnel = altered(&site, 0, |figures| figures["http_address"] = json!(other));
    let arguments = format!("--server {tunnel} snapshot take {AS_SUPER}");
    assert_one_line(run(site.home.path(), &arguments, 2), "another server");
    assert_eq!([0, 1, 2].map(snapshots), [1, 0, 0]);
}

#[test]
fn ensemble_lists_adds_and_removes_members() {
    let site = Site::start(3, "reconfigEnabled=true");
    let ensemble = |arguments: &str, status| {
        run(site.home.path(), &format!("ensemble {arguments} --server {}", site.address(0)), status)
    };
    assert!(ensemble("list", 0).contains("Voters: 3. Observers: 0."));
    assert!(ensemble("remove 3", 2).contains("no permission"));
    assert!(ensemble(&format!("remove 9 {AS_SUPER}"), 2).contains("server 9 is not a member"));
    assert!(ensemble(&format!("remove 2 3 {AS_SUPER}"), 2).contains("needs two voters"));
    assert!(ensemble("add 3=host:1:2", 2).contains("CLIENT_PORT"));
    assert!(ensemble(&format!("remove 3 {AS_SUPER}"), 0).contains("Voters: 2. Observers: 0."));

    let Addresses { peer, client, .. } = site.ensemble.members[2].addresses;
    let add = format!("add server.3={peer}:3:observer;{client} {AS_SUPER}");
    assert!(ensemble(&add, 0).contains("Voters: 2. Observers: 1."));
    assert!(ensemble(&add, 0).contains("Nothing to do"));
}
