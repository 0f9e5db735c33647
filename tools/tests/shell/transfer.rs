//! `export` and `import`.

use serde_json::{Value, json};

use crate::support::{OPEN, Site, export_of};

fn node(path: &str, data: Value) -> Value {
    json!({"path": path, "leaf": true, "acl": [OPEN], "data": data})
}

/// What `export` printed, less the heading, the end and the `type` of each line.
fn exported(site: &Site, arguments: &str) -> Vec<Value> {
    let mut lines = site.json(&format!("export {arguments}"));
    assert_eq!(lines.pop().unwrap(), json!({"type": "end", "nodes": lines.len() - 1}));
    lines.iter_mut().for_each(|line| _ = line.as_object_mut().unwrap().remove("type"));
    lines.split_off(1)
}

#[test]
fn data_of_every_kind_and_acls_come_back_the_same() {
    let site = Site::new();
    let mut nodes = vec![
        json!({"path": "/t", "leaf": false, "acl": ["world:anyone:r"], "data": null}),
        json!({"path": "/t/binary", "leaf": true, "acl": [OPEN], "data": "AP8b", "encoding": "base64"}),
        node("/t/empty", json!("")),
    ];
    nodes.extend((0..3).map(|index| node(&format!("/t/large{index}"), json!("x".repeat(900_000)))));
    nodes.push(node("/t/null", Value::Null));
    nodes.push(node("/t/zoë \"q\"", json!("line\n\u{202e}\\")));
    let report = site.feed("import", export_of("/t", nodes.clone())).ok();
    assert_eq!(report, "created=8 overwritten=0 skipped=0\n");
    assert_eq!(site.run("get /t/binary").bytes, [0, 0xff, 0x1b]);
    assert!(exported(&site, "/t") == nodes);

    site.script("export /t -o file\nimport file -p --to /jail/t");
    let chroot = format!("--server {}/jail", site.ensemble.connect_string());
    assert!(exported(&site, &format!("/t {chroot}")) == nodes);
    site.ok(&format!("import file --to /u {chroot}"));
    assert_eq!(site.ok("getAllChildrenNumber /jail/u"), "7\n");
}

#[test]
fn a_whole_tree_moves_without_ephemerals_or_the_servers_own_nodes() {
    let (from, to) = (Site::new(), Site::new());
    from.script("create -p /a/b x\ncreate -e /a/e\nexport -o file");
    to.feed("import", from.read_file("file")).ok();
    let paths: Vec<_> = exported(&to, "/").iter().map(|node| node["path"].clone()).collect();
    assert_eq!(paths, ["/", "/a", "/a/b"]);
    from.ok("set / root");
    to.feed("import --existing overwrite", from.ok("export")).ok();
    assert_eq!(to.ok("get /"), "root");
}

#[test]
fn existing_nodes_change_only_on_request() {
    let site = Site::new();
    site.script(
        "create -p /t/a old\ncreate /t/b old\nexport /t -o file\nset /t/a new\ndelete /t/b",
    );
    let state = || site.ok("find /t --data old");
    site.run("import file").fails(4, "--existing");
    assert_eq!(state(), "");
    assert_eq!(site.ok("import file --existing skip"), "created=1 overwritten=0 skipped=2\n");
    assert_eq!(state(), "/t/b\n");
    assert_eq!(site.ok("import file --existing overwrite"), "created=0 overwritten=3 skipped=0\n");
    assert_eq!(state(), "/t/a\n/t/b\n");
}

#[test]
fn a_protected_subtree_needs_credentials_to_export_but_not_to_import() {
    let site = Site::new();
    let login = "addauth digest ann:secret\n";
    site.script(&format!("{login}create -p /t/a x auth::cdrwa,world:anyone:r\nexport /t -o file"));
    site.ok("import file --to /u");
    site.script("addauth digest bob:other\nimport file --to /v");
    let original = site.script(&format!("{login}export /t"));
    for copy in ["/u", "/v"] {
        assert_eq!(
            site.script(&format!("{login}export {copy}")),
            original.replace("\"/t", &format!("\"{copy}"))
        );
    }
    assert!(site.ok("import file --existing skip").ends_with("skipped=2\n"));

    let masked = site.run("export /t").fails(6, "hides the ACL's hashes").bytes;
    site.feed("import --to /w", &masked).fails(2, "--acl");
    site.feed(&format!("import --to /w --acl {OPEN}"), &masked).ok();
    site.ok("setAcl /w/a world:anyone:a");
    assert!(!site.run("export /w").fails(6, "\"/w/a\"").out().contains("/w/a"));
}

#[test]
fn a_damaged_export_is_refused() {
    let site = Site::new();
    let whole = export_of("/t", [node("/t", json!("x"))]);
    let damaged = [
        (String::new(), "does not begin"),
        (whole.replace("\"format\":1", "\"format\":2"), "another format"),
        (whole.replace("{\"type\":\"end\"}\n", ""), "line 3 of the export: it ends too soon"),
        (whole.replace("\"x\"", "7"), "line 2 of the export: it is damaged"),
        (whole.replace("\"path\":\"/t\"", "\"path\":\"/t/../u\""), "is no path in"),
        (whole.replace("\"path\":\"/t\"", "\"path\":\"/tt\""), "is no path in"),
        (whole.repeat(2), "one at a time"),
    ];
    for (input, cause) in damaged {
        site.feed("import", input).fails(2, cause);
    }
    site.feed("import --to /no/parent", whole).fails(3, "-p creates parents");
    assert_eq!(site.ok("ls"), "zookeeper\n");
}
