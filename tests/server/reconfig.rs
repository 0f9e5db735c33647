//! Changing the membership of running servers.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use zabra::proto::{ErrorCode, EventType, OpCode, Put, Stat, Zxid};
use zabra::state::digest_id;
use zookeeper_client::{Acl, AuthId, Error, Permission};

use crate::harness::{
    Ensemble, Nodes, Raw, Server, Wait, Writers, connect, eventually, free_address, wait_until,
};
use crate::tls::Holder;

const CONFIG: &str = "/zookeeper/config";
const SUPER: &str = "super:secret";

fn digest(login: &str) -> String {
    String::from_utf8(digest_id(login.as_bytes())).unwrap()
}

fn settings() -> String {
    format!("reconfigEnabled=true\nDigestAuthenticationProvider.superDigest={}", digest(SUPER))
}

/// The first three run. Each of the others has a file that names those three and itself.
fn three_of(ids: &[u32]) -> Ensemble {
    three_prepared(ids, |_| {})
}

fn three_prepared(ids: &[u32], prepare: impl Fn(&Server)) -> Ensemble {
    let mut ensemble = Ensemble::new(ids.iter().copied(), &settings());
    for own in 0..ids.len() {
        prepare(&ensemble[own]);
        let mut file = read(&ensemble[own], "zoo.cfg");
        for joiner in (3..ids.len()).filter(|&joiner| joiner != own) {
            file = file.replace(&ensemble.line(joiner, None), "");
        }
        ensemble[own].write_file("zoo.cfg", &file);
    }
    ensemble.start_only(0..3);
    ensemble
}

fn read(server: &Server, name: &str) -> String {
    fs::read_to_string(server.path(name)).unwrap()
}

fn spec(ensemble: &Ensemble, index: usize, role: &str) -> String {
    format!("{}:{role};{}", ensemble.line(index, None), ensemble[index].address)
}

struct Operator(Raw);

impl Operator {
    fn at(server: &Server, login: &str) -> Self {
        let mut raw = Raw::open(server);
        raw.send_as(-4, OpCode::Auth, |out| {
            out.put_i32(0);
            out.put_bytes(b"digest");
            out.put_bytes(login.as_bytes());
        });
        assert_eq!(raw.reply().error(), None);
        Self(raw)
    }

    fn ask(&mut self, lists: [Option<&str>; 3], from: i64) -> Result<(String, Stat), ErrorCode> {
        let reply = self.0.call(OpCode::Reconfig, |out| {
            lists.into_iter().for_each(|list| out.put_nullable(list.map(str::as_bytes)));
            out.put_i64(from);
        });
        if let Some(error) = reply.error() {
            return Err(error);
        }
        let text: &[u8] = reply.value();
        let stat = zabra::proto::Reader::new(&reply.body[4 + text.len()..]).read().unwrap();
        Ok((String::from_utf8(text.into()).unwrap(), stat))
    }

    /// A server that has just begun to serve may not count yet.
    #[track_caller]
    fn change(&mut self, lists: [Option<&str>; 3]) -> (String, Stat) {
        let outcome =
            || Some(self.ask(lists, -1)).filter(|it| *it != Err(ErrorCode::NewConfigNoQuorum));
        eventually("the new voters are up to date", outcome).unwrap()
    }
}

fn await_files(server: &Server, version: Zxid) -> String {
    let name = format!("zoo.cfg.dynamic.{:x}", version.0);
    wait_until("zoo.cfg points to it", || read(server, "zoo.cfg").trim_end().ends_with(&name));
    read(server, &name)
}

#[test]
fn three_grow_to_five_and_shrink_again_under_load_with_nothing_lost() {
    // One joiner has a lower id than any member.
    let mut ensemble = three_of(&[2, 3, 4, 5, 1]);
    let (leader, [kept, dropped]) = ensemble.roles();
    let writers = Writers::start([ensemble[kept].client(), ensemble[kept].client()]);
    let mut operator = Operator::at(&ensemble[kept], SUPER);
    ensemble.start_only([3, 4]);
    let joining = [3, 4].map(|index| spec(&ensemble, index, "participant")).join(",");
    operator.change([Some(&joining), None, None]);
    writers.advance();

    // Only with the joiners' votes is there a quorum now.
    [leader, dropped].into_iter().for_each(|index| ensemble[index].kill());
    writers.advance();
    ensemble.start();
    let leader = ensemble.leader();
    let mut leaving: Vec<_> = (0..5).filter(|&index| index != kept).collect();
    leaving.sort_by_key(|&index| index != leader);
    leaving.truncate(2);
    let ids: Vec<_> = leaving.iter().map(|&it| read(&ensemble[it], "data/myid")).collect();
    let (text, stat) = operator.change([None, Some(&ids.join(",")), None]);
    assert_eq!(text.matches(":participant").count(), 3, "{text}");
    writers.advance();
    wait_until("the removed servers follow", || {
        leaving.iter().all(|&index| ensemble[index].mode().is_some_and(|mode| mode == "follower"))
    });
    leaving.iter().for_each(|&index| ensemble[index].kill());

    let ledger = writers.finish();
    assert_eq!(ledger.unacknowledged(), 0);
    ensemble.running().for_each(|server| drop(await_files(server, stat.mzxid)));
    // Two of three suffice again, also after a restart.
    let staying: Vec<_> = (0..5).filter(|index| !leaving.contains(index)).collect();
    staying.iter().for_each(|&index| ensemble[index].kill());
    ensemble.start_only(staying[1..].to_vec());
    ledger.audit(ensemble.running());
    ensemble.assert_converges();
}

#[test]
fn a_change_shows_in_the_node_its_watches_conf_and_the_files() {
    let ensemble = three_of(&[1, 2, 3, 4]);
    let (_, [follower, other]) = ensemble.roles();
    let first = ensemble[other].client().stat(CONFIG).unwrap();
    let first_version = Zxid(first.mzxid as u64);
    assert_eq!((first.version, first_version.counter(), first_version.epoch() > 0), (-1, 0, true));
    let mut watcher = Raw::open(&ensemble[other]);
    watcher.read(OpCode::GetData, CONFIG, true);

    let joiner = spec(&ensemble, 3, "observer");
    let mut operator = Operator::at(&ensemble[follower], SUPER);
    let (text, stat) = operator.ask([Some(&joiner), Some("77"), None], first.mzxid).unwrap();
    let members: Vec<_> = (0..3).map(|it| ensemble.line(it, None) + ":participant").collect();
    let lines = format!("{}\n{joiner}", members.join("\n"));
    assert_eq!((&text, stat.version), (&format!("{lines}\nversion={:x}", stat.mzxid.0), -1));
    assert_eq!(ensemble[other].client().read(CONFIG), text.as_bytes());
    assert_eq!(watcher.take_events(), [(EventType::DataChanged, CONFIG.into())]);
    assert!(ensemble[other].word("conf").ends_with(&format!("membership: \n{text}")));
    for server in ensemble.running() {
        assert_eq!(await_files(server, stat.mzxid), lines);
        assert!(!read(server, "zoo.cfg").contains("server.1"));
        assert!(read(server, "zoo.cfg.bak").contains("server.1"));
    }
}

#[test]
fn refusals_come_in_zookeepers_order() {
    use ErrorCode::*;
    let anyone = |server: &Server| Operator::at(server, "any:one");
    let none = [None; 3];
    assert_eq!(anyone(&Server::standalone("")).ask(none, 5), Err(ReconfigDisabled));
    assert_eq!(anyone(&Server::standalone(&settings())).ask(none, 5), Err(Unimplemented));

    let ensemble = three_of(&[1, 2, 3]);
    let mut operator = anyone(&ensemble[0]);
    assert_eq!(operator.ask([Some("junk"), None, None], 5), Err(BadVersion));
    // Refused, so never dialled.
    let absent = "server.7=127.0.0.1:7:17;27,server.8=127.0.0.1:8:18;28,server.9=127.0.0.1:9:19;29";
    for (lists, error) in [
        ([Some("junk"), None, None], BadArguments),
        ([Some("server.7=127.0.0.1:7:17"), None, None], BadArguments),
        ([Some("server.7=a.invalid:1:2;3,server.8=a.invalid:2:4;5"), None, None], BadArguments),
        ([Some("server.x=127.0.0.1:7:17;27"), None, None], MarshallingError),
        ([None, Some("one"), None], MarshallingError),
        ([None, Some("1,2"), None], BadArguments),
        ([None, None, Some("")], BadArguments),
        ([Some(absent), None, None], NewConfigNoQuorum),
        (none, NoAuth),
    ] {
        assert_eq!(operator.ask(lists, -1), Err(error), "{lists:?}");
    }
}

/// ZOOKEEPER-2014.
#[test]
fn only_those_who_may_write_the_config_node_change_the_membership() {
    let ensemble = three_of(&[1, 2, 3]);
    let root = ensemble.client();
    root.auth("digest", SUPER.as_bytes()).wait().unwrap();
    let all_but_write =
        Permission::READ | Permission::CREATE | Permission::DELETE | Permission::ADMIN;
    let acl = [(all_but_write, "some:rights"), (Permission::WRITE, "may:write")]
        .map(|(rights, login)| Acl::new(rights, AuthId::new("digest", &digest(login))));
    root.set_acl(CONFIG, &acl, None).wait().unwrap();
    let ask = |login| Operator::at(&ensemble[0], login).ask([None; 3], -1).map(drop);
    wait_until("a quorum is up to date", || ask("some:rights") == Err(ErrorCode::NoAuth));
    assert_eq!(ask("may:write"), Ok(()));
    assert!(matches!(root.set_data(CONFIG, b"", None).wait(), Err(Error::BadArguments(_))));
}

#[test]
fn a_live_server_takes_a_new_role_and_new_ports() {
    let mut ensemble = three_of(&[1, 2, 3]);
    let (leader, [moved, other]) = ensemble.roles();
    let mut operator = Operator::at(&ensemble[other], SUPER);
    let (mut held, old) = (Raw::open(&ensemble[moved]), ensemble[moved].address);
    (ensemble[moved].address, ensemble.peer_addresses[moved]) = (free_address(), free_address());
    let (_, stat) = operator.change([Some(&spec(&ensemble, moved, "observer")), None, None]);
    wait_until("it observes", || ensemble[moved].mode().is_some_and(|mode| mode == "observer"));
    wait_until("it listens", || {
        std::net::TcpStream::connect(ensemble.peer_addresses[moved]).is_ok()
    });
    assert!(std::net::TcpStream::connect(old).is_err());
    let port = format!("clientPort={}\n", ensemble[moved].address.port());
    assert!(ensemble[moved].word("conf").starts_with(&port));
    held.ping();

    await_files(&ensemble[moved], stat.mzxid);
    ensemble[moved].kill();
    ensemble[moved].start();
    operator.change([Some(&spec(&ensemble, moved, "participant")), None, None]);
    ensemble[leader].kill();
    connect([&ensemble[moved]]).make("/voted", b"");
}

#[test]
fn groups_come_and_go_with_a_whole_new_membership() {
    let mut ensemble = three_of(&[1, 2, 3]);
    let servers = [0, 1, 2].map(|index| spec(&ensemble, index, "participant")).join(",");
    let mut operator = Operator::at(&ensemble[0], SUPER);
    let (text, _) =
        operator.change([None, None, Some(&format!("{servers},group.1=1:2:3,weight.1=3"))]);
    assert!(text.contains("group.1=1:2:3\nweight.1=3\nweight.2=1\n"), "{text}");
    assert_eq!(operator.ask([None, Some("3"), None], -1), Err(ErrorCode::BadArguments));
    ensemble[1].kill();
    ensemble[2].kill();
    ensemble[0].client().make("/alone", b"");
    assert_eq!(operator.ask([None, None, Some(&servers)], -1), Err(ErrorCode::NewConfigNoQuorum));
    ensemble[1].start();
    assert!(!operator.change([None, None, Some(&servers)]).0.contains("group"));
}

#[test]
fn files_that_cannot_be_written_do_no_harm() {
    let mut ensemble = Ensemble::new(1..=3, &settings());
    for server in &ensemble.servers {
        // Even root cannot put a file in a directory's place.
        fs::create_dir(server.path("zoo.cfg.tmp")).unwrap();
        fs::set_permissions(server.path("zoo.cfg"), PermissionsExt::from_mode(0o600)).unwrap();
    }
    ensemble.start();
    ensemble[0].wait_for_log("cannot record membership");
    assert_eq!(
        fs::metadata(ensemble[0].path("zoo.cfg.bak")).unwrap().permissions().mode(),
        0o100600
    );
    let (text, _) = Operator::at(&ensemble[0], SUPER).change([None, Some("3"), None]);
    ensemble.kill();
    ensemble.start();
    assert_eq!(ensemble[1].client().read(CONFIG), text.as_bytes());
}

#[test]
fn a_change_is_refused_until_every_member_has_reconfig_enabled() {
    let mut ensemble = Ensemble::of(3, &format!("{}\nreconfigEnabled=false", settings()));
    for index in 0..3 {
        ensemble[index].terminate();
        let ask = |server: &Server| Operator::at(server, SUPER).ask([None; 3], -1).map(drop);
        assert_eq!(ask(&ensemble[(index + 1) % 3]), Err(ErrorCode::ReconfigDisabled));
        ensemble[index].configure("reconfigEnabled=true");
        ensemble.start();
    }
    let (text, _) = Operator::at(&ensemble[0], SUPER).change([None, Some("3"), None]);
    assert!(!text.contains("server.3"), "{text}");
}

#[test]
fn a_server_joins_under_quorum_tls() {
    let authority = Holder::authority();
    let mut ensemble = three_prepared(&[1, 2, 3, 4], |server| {
        // Calls on loopback come from 127.0.0.1.
        authority.equip(server, "ssl.quorum.", &["127.0.0.1", &server.address.ip().to_string()]);
        server.configure("sslQuorum=true");
    });
    let (leader, [kept, _]) = ensemble.roles();
    ensemble.start_only([3]);
    let joining = spec(&ensemble, 3, "participant");
    let (text, _) = Operator::at(&ensemble[kept], SUPER).change([Some(&joining), None, None]);
    assert_eq!(text.matches(":participant").count(), 4, "{text}");

    // Three of four need the joiner's vote.
    ensemble[leader].kill();
    ensemble.leader();
    ensemble[3].wait_until_serving();
    ensemble[3].client().make("/joined", b"");
    ensemble.assert_converges();
}

#[test]
fn a_server_without_reconfig_is_backed_only_if_its_file_has_the_voters() {
    let mut ensemble = three_of(&[1, 2, 3, 4, 5]);
    ensemble.start_only([3, 4]);
    let joining = [3, 4].map(|index| spec(&ensemble, index, "participant")).join(",");
    let (_, stat) = Operator::at(&ensemble[0], SUPER).change([Some(&joining), None, None]);
    ensemble.running().for_each(|server| drop(await_files(server, stat.mzxid)));
    let [stale, fresh] = ["zoo.cfg.bak", "zoo.cfg"].map(|name| read(&ensemble[2], name));
    ensemble.kill();

    ensemble[2].write_file("zoo.cfg", &format!("{stale}\nreconfigEnabled=false\n"));
    [1, 2].into_iter().for_each(|index| ensemble[index].spawn());
    ensemble[1].wait_for_log("neither elect nor follow");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(ensemble.running().all(|server| server.mode().is_none()));
    assert!(!ensemble[2].log().contains("leading epoch"));

    ensemble[2].kill();
    ensemble[2].write_file("zoo.cfg", &format!("{fresh}\nreconfigEnabled=false\n"));
    ensemble.start_only([0, 2]);
    ensemble[2].client().make("/served", b"");
}

#[test]
fn a_removed_leader_records_the_change_and_the_log_says_who_can_repair() {
    let mut ensemble = three_of(&[1, 2, 3]);
    let (leader, [kept, _]) = ensemble.roles();
    let id = read(&ensemble[leader], "data/myid");
    let (_, stat) = Operator::at(&ensemble[kept], SUPER).change([None, Some(&id), None]);
    for server in ensemble.running() {
        assert_eq!(await_files(server, stat.mzxid).lines().count(), 2);
    }
    ensemble.kill();

    // By its first file two others could repair it, but only one is left.
    let stale = read(&ensemble[kept], "zoo.cfg.bak");
    ensemble[kept].write_file("zoo.cfg", &stale);
    fs::remove_file(ensemble[kept].path("data/state/epoch")).unwrap();
    ensemble[kept].assert_refuses_to_start(3, &["state/epoch"]);
}
