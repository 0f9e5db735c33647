//! One command, one node.

use serde_json::json;

use crate::support::Site;

#[test]
fn a_node_is_created_read_changed_and_deleted() {
    let site = Site::new();
    assert_eq!(site.ok("create -p /app/b one"), "/app/b\n");
    assert_eq!(site.ok("create -s /app/a-"), "/app/a-0000000001\n");
    assert_eq!(site.ok("create -s /app/"), "/app/0000000002\n");
    assert_eq!(site.ok("ls /app/"), "0000000002\na-0000000001\nb\n");
    assert!(site.ok("set -s -v 0 app/b -12").contains("\nversion=1\n"));
    assert_eq!(site.ok("get /app/b"), "-12");
    assert!(site.ok("get -s /app/b").starts_with("-12\nczxid=0x"));
    assert!(site.ok("ls -s /app").ends_with("\nnumChildren=3\n"));
    assert_eq!(site.ok("getAllChildrenNumber /app"), "3\n");
    let node = &site.json("get --json /app/b")[0];
    assert_eq!((&node["data"], &node["stat"]["dataLength"]), (&json!("-12"), &json!(3)));
    assert_eq!(site.ok("sync") + &site.ok("delete -v 1 /app/b"), "");
    assert_eq!(site.json("ls --json /app")[0]["children"], json!(["0000000002", "a-0000000001"]));
}

#[test]
fn each_refusal_has_its_status_and_one_line() {
    let mut site = Site::new();
    site.script("create -p /a/b\ncreate /closed secret world:anyone:a");
    let refused = [
        ("get /none", 3, "\"/none\": no such node"),
        ("stat /none", 3, "no such node"),
        ("du /none", 3, "no such node"),
        ("create /none/x", 3, "-p creates parents"),
        ("create /a", 4, "exists"),
        ("set -v 7 /a x", 5, "version"),
        ("delete -v 7 /a/b", 5, "version"),
        ("get /closed", 6, "no permission"),
        ("delete /a", 7, "deleteall"),
        ("deleteall /", 2, "name the nodes below it"),
        ("deleteall ''", 2, "the path is empty"),
        ("get '/a\u{1b}[2J'", 2, "\\u{1b}[2J\" is no path"),
        ("create /c x world:anyone:z", 2, "cdrwa"),
        ("create /c x nobody:x:r", 2, "refused the ACL"),
        ("create -t 100 /c", 2, "extendedTypesEnabled"),
        ("set /a -f missing", 2, "cannot read \"missing\""),
    ];
    for (line, status, cause) in refused {
        let ran = site.run(line).fails(status, cause);
        assert_eq!((ran.err.lines().count(), ran.bytes.len()), (1, 0), "{line}");
    }
    site.feed("set /a -f -", vec![0; 2 << 20]).fails(8, "jute.maxbuffer");
    site.ensemble.stop();
    site.run("get /a --connect-retry 0").fails(8, "check --server");
}

#[test]
fn binary_data_passes_through_files_and_pipes_unchanged() {
    let site = Site::new();
    let data: Vec<u8> = (0..=255).cycle().take(1_000_000).collect();
    site.feed("create /blob -f -", &data).ok();
    assert!(site.run("get /blob").bytes == data);
    site.script("get /blob -o copy\ncreate /copy\nset /copy -f copy");
    assert!(site.read_file("copy") == data && site.run("get /copy").bytes == data);
    assert_eq!(site.json("get --json /blob")[0]["encoding"], "base64");
}

#[test]
fn containers_and_nodes_with_a_ttl_go_by_themselves() {
    let site = Site::of(1, "extendedTypesEnabled=true\nznode.container.checkIntervalMs=20");
    site.script("create /a\ncreate -c /a/box\ncreate -e /a/box/item\ncreate -t 1 /a/brief");
    assert!((0..2000).any(|_| site.ok("ls /a").is_empty()));
}

#[test]
fn a_hash_is_shown_only_on_request() {
    let site = Site::new();
    site.write_file("login", "ann:secret\n");
    site.ok("--auth-file login create /a x auth::cdrwa,world:anyone:r");
    assert_eq!(site.ok("--auth-file login getAcl /a"), "digest:ann:x:cdrwa,world:anyone:r\n");
    let full = site.ok("--auth-file login getAcl --hashes /a");
    assert!(full.ends_with("=:cdrwa,world:anyone:r\n"), "{full}");
    site.run("setAcl /a world:anyone:cdrwa").fails(6, "no permission");
    site.run("--auth-file login setAcl -v 3 /a world:anyone:rw").fails(5, "version");
    site.run("--auth-file login setAcl /a digest:ann:x:cdrwa").fails(2, "hidden");
    site.ok(&format!("create /b x {full}"));
    site.ok("--auth-file login setAcl -v 0 /b world:anyone:wr");
    assert_eq!(site.json("getAcl --json /b")[0]["acl"], json!(["world:anyone:rw"]));
}

#[test]
fn quotas_are_kept_as_zookeeper_keeps_them() {
    let site = Site::new();
    let limits = || site.ok("get /zookeeper/quota/a/b/zookeeper_limits");
    site.script("create -p /a/b/c\nsetquota -n 5 /a/b");
    assert_eq!(limits(), "count=5,bytes=-1");
    assert_eq!(site.ok("get /zookeeper/quota/a/b/zookeeper_stats"), "count=2,bytes=0");
    site.ok("setquota -b 70 -B 90 /a/b");
    assert_eq!(limits(), "count=5,bytes=70=;byteHardLimit=90;countHardLimit=-1");
    site.ok("delquota -n /a/b");
    let listed = site.ok("listquota /a/b");
    assert!(listed.starts_with("nodes=null\nbytes=70\nhardNodes=null\nhardBytes=90\n"), "{listed}");
    site.run("setquota -n 1 /a").fails(2, "\"/a/b\" has a quota");
    site.run("setquota -n 1 /a/b/c").fails(2, "\"/a/b\" has a quota");
    site.run("setquota -n 1 /none").fails(3, "no such node");
    site.ok("delquota /a/b");
    assert_eq!(site.ok("ls /zookeeper/quota"), "");
    site.run("listquota /a/b").fails(3, "no quota");
}

#[test]
fn completions_and_man_pages_cover_every_command() {
    let site = Site::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = site.ok(&format!("completions {shell}"));
        assert!(["deleteall", "salvage", "min-children"].iter().all(|word| script.contains(word)));
    }
    site.ok("man pages");
    for page in ["zabractl", "zabractl-getAcl", "zabractl-wal-dump"] {
        assert!(
            String::from_utf8(site.read_file(&format!("pages/{page}.1"))).unwrap().contains(".SH")
        );
    }
}
