//! The audit log: its lines, who writes which, and its file.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use zabra::proto::{CreateMode, ErrorCode, MultiHeader, OpCode, Put, Step};

use super::{JAAS, SASL, acl_for, logged_in};
use crate::access::digest_id;
use crate::harness::{Ensemble, Raw, Server, create, set_data};

const AUDIT: &str = "audit.enable=true\naudit.file=logs/audit.log";

/// Each line without its time, level and logger.
fn messages(server: &Server, file: &str) -> Vec<String> {
    let text = fs::read_to_string(server.path(file)).unwrap_or_default();
    text.lines().map(|line| line.split_once("Slf4jAuditLogger: ").unwrap().1.into()).collect()
}

fn multi(raw: &mut Raw, steps: &[Step<'_>]) {
    raw.call(OpCode::Multi, |out| {
        for step in steps {
            MultiHeader::step(step.opcode()).encode(out);
            step.encode(out);
        }
        MultiHeader::END.encode(out);
    });
}

#[test]
fn each_write_has_its_line_on_the_server_that_took_it() {
    let mut ensemble = Ensemble::new(1..=3, &format!("{SASL}\n{AUDIT}"));
    for server in &mut ensemble.servers {
        server.write_file("jaas.conf", JAAS);
        server.environment.push(("USER", "zk".into()));
    }
    ensemble.start();
    let (leader, [follower, _]) = ensemble.roles();
    let mut raw = logged_in(&ensemble[follower], "ann");
    assert_eq!(raw.auth("digest", "eve\tresult=success\n\\:password"), None);
    let delete = |path: &'static str| Step::Delete { path: Some(path.as_bytes()), version: -1 };
    let make = |path, mode| Step::Create(create(path, mode));

    raw.make("/a", CreateMode::Persistent);
    raw.make("/é-", CreateMode::EphemeralSequential);
    assert_eq!(raw.write(make("/a", CreateMode::Ephemeral)).error(), Some(ErrorCode::NodeExists));
    raw.write(set_data("/a", b"never logged"));
    raw.read(OpCode::GetData, "/a", false);
    let check = Step::Check { path: Some(b"/a"), version: -1 };
    multi(&mut raw, &[check, make("/a/s", CreateMode::PersistentSequential), set_data("/a", b"")]);
    multi(&mut raw, &[set_data("/a", b""), delete("/missing")]);
    raw.write(delete("/a/s0000000000"));
    raw.write(delete("/\x1b[2J"));
    raw.call(OpCode::SetAcl, |out| {
        out.put_bytes(b"/a");
        out.put_raw(&acl_for("digest", &digest_id("bob")));
        out.put_i32(-1);
    });
    raw.call(OpCode::Reconfig, |out| out.put_raw(&[0xff; 20]));
    raw.call(OpCode::CloseSession, |_| {});
    ensemble.assert_converges();
    ensemble.servers.iter_mut().for_each(Server::terminate);

    let session = format!("session={:#x}", raw.session.session.0);
    let who = format!("{session}\tuser=127.0.0.1,ann,eve\\tresult=success\\n\\\\\tip=127.0.0.1");
    let writes = [
        "create znode=/a znode_type=persistent result=success",
        "create znode=/é-0000000001 znode_type=ephemeral_sequential result=success",
        "create znode=/a znode_type=ephemeral result=failure",
        "setData znode=/a result=success",
        "create znode=/a/s0000000000 znode_type=persistent_sequential result=success",
        "setData znode=/a result=success",
        "multiOperation result=failure",
        "delete znode=/a/s0000000000 result=success",
        "delete znode=/\\u{1b}[2J result=failure",
        "setAcl znode=/a acl=digest:bob:x:cdrwa result=success",
        "reconfig result=failure",
    ]
    .map(|line| format!("{who}\toperation={}", line.replace(' ', "\t")));
    let everywhere = [
        "user=zk operation=serverStart result=success",
        &format!(
            "{session} user=zk operation=ephemeralZNodeDeletionOnSessionCloseOrExpire \
             znode=/é-0000000001 result=success"
        ),
        "user=zk operation=serverStop result=invoked",
    ]
    .map(|line| line.replace(' ', "\t"));
    assert_eq!(messages(&ensemble[leader], "logs/audit.log"), everywhere);
    let expected = [&everywhere[..1], &writes, &everywhere[1..]].concat();
    assert_eq!(messages(&ensemble[follower], "logs/audit.log"), expected);
}

#[test]
fn no_line_is_lost_to_rotation_or_a_full_disk() {
    const WRITES: usize = 500;
    let mut server = Server::standalone(AUDIT);
    let write_many = |server: &Server| {
        let (mut raw, step) = (Raw::open(server), set_data("/", b""));
        (0..WRITES).for_each(|_| raw.send(step.opcode(), |out| step.encode(out)));
        (0..WRITES).for_each(|_| assert_eq!(raw.reply().error(), None));
    };
    let (path, full) = (server.path("logs/audit.log"), server.path("logs/full"));
    write_many(&server);
    fs::hard_link(&path, server.path("logs/audit.log.1")).unwrap();
    symlink("/dev/full", &full).unwrap();
    fs::rename(&full, &path).unwrap();
    write_many(&server);
    server.wait_for_log("cannot write the audit log");
    fs::remove_file(&path).unwrap();
    server.terminate();

    let [old, new] = ["logs/audit.log.1", "logs/audit.log"].map(|file| messages(&server, file));
    assert!(new.len() > WRITES);
    assert_eq!(old.iter().chain(&new).filter(|line| line.contains("=setData")).count(), 2 * WRITES);
}

#[test]
fn a_failed_start_is_recorded_and_a_log_that_cannot_be_opened_stops_it() {
    let mut server = Server::new("audit.enable=true");
    let _taken = TcpListener::bind(server.address).unwrap();
    server.assert_refuses_to_start(1, &["cannot listen"]);
    assert!(server.log().contains("\toperation=serverStart\tresult=failure\n"));
    server.configure("audit.file=zoo.cfg/audit.log");
    server.assert_refuses_to_start(2, &["cannot open the audit log", "audit.file"]);
}
