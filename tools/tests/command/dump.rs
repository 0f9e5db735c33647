//! `wal dump` on a log at rest.

use std::fs;

use serde_json::json;
use zabra::proto::{Acl, ErrorCode, List, OpCode, Password, Put};
use zabra::state::{Change, TxnBody};
use zabra::tree::Lifetime;

use crate::support::{DataDir, SESSION, create, create_as, flip, run, txn};

const DIGEST_ACL: Acl<'_> =
    Acl::from_encoded(b"\0\0\0\x01\0\0\0\x03\0\0\0\x06digest\0\0\0\x0aann:SECRET");

/// One transaction of each kind, under the counters 0 to 11.
fn varied() -> DataDir {
    let (dir, mut writer) = DataDir::new();
    let mut steps = Vec::new();
    let set = Change::SetData { path: b"/a", data: Some(b"\xff\0"), version: 1 };
    steps.put_list([create("/a/b c", Some("é\n\"".as_bytes())), set], |out, step| {
        let mut bytes = Vec::new();
        txn(TxnBody::Change(step)).encode(&mut bytes);
        out.put_raw(&bytes[16..]);
    });
    let mut ephemerals = Vec::new();
    ephemerals.put_list([b"/a/e"], |out, path| out.put_bytes(path));
    for body in [
        TxnBody::OpenSession { timeout_ms: 4000, password: Password(*b"SECRETSECRETSECR") },
        TxnBody::Change(create("/a", None)),
        TxnBody::Change(create_as("/a/e", Some(b""), DIGEST_ACL, Lifetime::Ephemeral(SESSION))),
        TxnBody::Change(create("/ab", Some(&[b'x'; 60]))),
        TxnBody::Multi(List::from_encoded(&steps)),
        TxnBody::Change(Change::SetAcl { path: b"/ab", acl: DIGEST_ACL, aversion: 1 }),
        TxnBody::Failed {
            opcode: OpCode::Create2,
            error: ErrorCode::BadArguments,
            path: Some(b"/\x1b[2J\xff"),
        },
        TxnBody::FailedMulti { steps: 3, failed_step: 1, error: ErrorCode::NoNode },
        TxnBody::AttachSession { timeout_ms: 5000 },
        TxnBody::Change(Change::Delete { path: b"/a/b c" }),
    ] {
        writer.append(&[body]);
    }
    writer.snapshot();
    writer.append(&[TxnBody::CloseSession {
        complete: true,
        ephemerals: List::from_encoded(&ephemerals),
    }]);
    dir
}

#[test]
fn readable_lines_show_every_kind_of_transaction() {
    let ran = varied().run("wal dump");
    ran.expect(0, &["0x100000002 2020-01-01T00:00:02.000Z 0xff00000100000001 create /a mode"]);
    let tails: Vec<_> = ran.out.lines().map(|line| line.splitn(4, ' ').last().unwrap()).collect();
    let expected = [
        r#"newLeader config="""#,
        "createSession timeoutMs=4000",
        "create /a mode=persistent data=null",
        r#"create /a/e mode=ephemeral acl=[digest:ann:x:rw] data="""#,
        &format!(r#"create /ab mode=persistent data="{}"...(60B)"#, "x".repeat(48)),
        r#"multi steps=[{create "/a/b c" mode=persistent data="é\n\""} {setData /a version=1 data=base64:/wA=}]"#,
        "setACL /ab aversion=1 acl=[digest:ann:x:rw]",
        "create \"/\\u001b[2J\u{fffd}\" error=BadArguments",
        "multi error=NoNode failedStep=1 stepCount=3",
        "attachSession timeoutMs=5000",
        r#"delete "/a/b c""#,
        "closeSession ephemerals=[/a/e]",
    ];
    assert_eq!(tails, expected);
}

#[test]
fn json_keeps_ids_and_data_exact() {
    let lines = varied().run("wal dump --json").json();
    let multi = json!({
        "zxid": "0x100000005", "time": "2020-01-01T00:00:05.000Z", "session": "0xff00000100000001",
        "op": "multi", "path": null, "unixMs": 1_577_836_805_000_i64, "server": 1, "cxid": 5,
        "steps": [
            {"op": "create", "path": "/a/b c", "mode": "persistent",
             "acl": ["world:anyone:cdrwa"], "data": "é\n\""},
            {"op": "setData", "path": "/a", "version": 1, "data": "/wA=", "encoding": "base64"},
        ],
    });
    assert_eq!(lines[5], multi);
    let data = [2, 3, 4].map(|index| lines[index].get("data").unwrap().clone());
    assert_eq!(data, [json!(null), json!(""), json!("x".repeat(60))]);
}

#[test]
fn no_form_shows_a_secret() {
    let dir = varied();
    for arguments in
        ["wal dump --full", "wal dump --json", "snapshot dump --full", "snapshot dump --json"]
    {
        let ran = dir.run(arguments);
        ran.expect(0, &["digest:ann:x:rw", &"x".repeat(60)]);
        assert!(!ran.out.contains("SECRET"), "{ran:?}");
    }
}

#[test]
fn filters_select_transactions() {
    let dir = varied();
    let cases: [(&str, &[u32]); 13] = [
        ("--from 0x100000003 --to 4294967300", &[3, 4]),
        ("--since 2020-01-01T01:00:02+01:00 --until 2020-01-01T00:00:03Z", &[2, 3]),
        ("--since 2d", &[]),
        ("--until 10m --to 0x100000001", &[0, 1]),
        ("--session -1", &[]),
        ("--session 0x1,0xff00000100000001 --op createSession", &[1]),
        ("--path /a", &[2, 3, 5, 10, 11]),
        ("--path /ab/ --path /a/e", &[3, 4, 6, 11]),
        ("--op setdata,setACL", &[5, 6]),
        ("--op delete --path /a/e", &[11]),
        ("--op setData --path /a/b", &[]),
        ("--op multi --path /", &[5]),
        ("--failed", &[7, 8]),
    ];
    for (filter, expected) in cases {
        let ran = dir.run(&format!("wal dump {filter}"));
        assert_eq!((ran.status, &ran.counters()[..]), (0, expected), "{filter}");
    }
}

#[test]
fn any_zxid_can_start_a_dump_and_nothing_is_written() {
    let dir = DataDir::filled();
    let (before, _lock) = (dir.contents(), dir.disks.log.lock().unwrap());
    for from in 0..=41 {
        let ran = run(&format!("wal dump --from 0x1{from:08x}"), &dir.root.path().join("wal"));
        assert_eq!(ran.counters(), Vec::from_iter(from..=40));
    }
    let one = run("wal dump", &dir.segment_of(20)).counters();
    assert!(one.contains(&20) && one.len() < 20, "{one:?}");
    assert_eq!(dir.contents(), before);
}

#[test]
fn damage_is_named_and_all_else_is_printed() {
    let dir = DataDir::filled();
    let segment = dir.segment_of(15);
    let place = dir.damage_record(15);
    let ran = dir.run("wal dump");
    ran.expect(1, &[&place, "cannot read what follows 0x10000000e through 0x10000000f"]);
    assert_eq!(ran.counters(), Vec::from_iter((0..=40).filter(|counter| *counter != 15)));
    run("wal dump", &segment).expect(1, &[&place, "/n14 ", "/n16 "]);
}

#[test]
fn damaged_headers_hide_no_transaction() {
    let dir = DataDir::filled();
    flip(&dir.segment_of(20), 17);
    flip(&dir.root.path().join("wal/wal.manifest"), 17);
    let ran = dir.run("wal dump");
    ran.expect(1, &["wal.manifest\" at offset 0"]);
    assert_eq!(ran.counters(), Vec::from_iter(0..=40));
}

#[test]
fn bad_input_gets_one_line_with_a_remedy() {
    let dir = DataDir::filled();
    let empty = tempfile::tempdir().unwrap();
    let (empty, root) = (empty.path(), dir.root.path());
    for (arguments, path, remedy) in [
        ("wal dump", &*empty.join("absent"), "check the path"),
        ("wal dump", empty, "name the server's dataLogDir"),
        ("wal dump --follow", &dir.segment_of(1), "name its directory"),
        ("wal dump --op put", root, "give one of create, delete"),
        ("wal dump --since noon", root, "an age such as"),
        ("wal dump --from 1f", root, "after 0x"),
        ("wal dump --from 2 --to 1", root, "swap them"),
        ("wal dump --path a", root, "full path"),
        ("wal dump --jsn", root, "'--json'"),
        ("wal verify", empty, "name the server's dataDir"),
        (&format!("wal salvage --yes --log-dir {}", empty.display()), root, "--log-dir"),
        ("snapshot dump", empty, "name a dataDir"),
    ] {
        let ran = run(arguments, path);
        ran.expect(2, &[remedy]);
        assert_eq!((ran.err.lines().count(), &*ran.out), (1, ""), "{ran:?}");
    }
    assert_eq!(fs::read_dir(empty).unwrap().count(), 0);
}
