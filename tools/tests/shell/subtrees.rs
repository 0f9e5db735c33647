//! The commands that walk a subtree.

use std::io::{BufRead, BufReader, Read};

use serde_json::json;

use crate::support::{Ran, Site};

const SMALL_TREE: &str = "
    create -p /t/a/x 12345
    create /t/a/y.cfg port=80
    create -p /t/a-b/1/2/3
    create /t/z 1234567890123
";

/// Three levels of 22, which is more than two rounds of the walk.
fn bushy() -> Vec<String> {
    let below = |parent: String| (0..22).map(move |index| format!("{parent}/{index:02}"));
    let with_children = |path: String| [path.clone()].into_iter().chain(below(path));
    let branch =
        |path: String| [path.clone()].into_iter().chain(below(path).flat_map(with_children));
    below("/t".into()).flat_map(branch).collect()
}

#[test]
fn tree_draws_and_du_ranks() {
    let site = Site::new();
    site.script(SMALL_TREE);
    let drawn = "/t\n├── a\n│   ├── x  (5 B)\n│   └── y.cfg  (7 B)\n├── a-b\n│   └── 1  (1 more)\n\
                 └── z  (13 B)\n";
    assert_eq!(site.ok("tree -d 2 /t"), drawn);
    let size = |path, nodes, bytes| json!({"path": path, "nodes": nodes, "bytes": bytes});
    let total = size("/t", 9, 25);
    assert_eq!(
        site.json("du --json --top 2 /t"),
        [total.clone(), size("/t/z", 1, 13), size("/t/a", 3, 12)]
    );
    let by_nodes = [total, size("/t/a-b", 4, 0), size("/t/a", 3, 12), size("/t/a-b/1", 3, 0)];
    assert_eq!(site.json("du --json --top 3 --by nodes -d 2 /t"), by_nodes);
    assert!(site.ok("du /t").ends_with("4         0 B  /t/a-b\n"));
}

#[test]
fn find_applies_each_test() {
    let site = Site::new();
    site.script(SMALL_TREE);
    let searches = [
        ("--name '*.c?g'", "/t/a/y.cfg\n"),
        ("--name a", "/t/a\n"),
        ("--data '^1.*5$'", "/t/a/x\n"),
        ("--min-bytes 7", "/t/a/y.cfg\n/t/z\n"),
        ("--min-children 2", "/t\n/t/a\n"),
        ("--leaf -d 1 --newer 1h", "/t/z\n"),
        ("--older 1h", ""),
        ("--newer 2999-01-01T00:00:00Z", ""),
        ("--session 0x1", ""),
    ];
    for (tests, found) in searches {
        assert_eq!(site.ok(&format!("find /t {tests}")), found, "{tests}");
    }
    assert_eq!(site.script("create -e /t/e\nfind --ephemeral"), "/t/e\n/t/e\n");
}

#[test]
fn wide_bushy_and_deep_trees_are_walked_in_order_and_deleted() {
    let site = Site::new();
    let wide: Vec<_> = (0..5000).map(|index| format!("/t/{index:05}")).collect();
    let nearly_flat = [&wide[..], &["/t/04999/x".into()]].concat();
    let deep = (1..1000).map(|depth| format!("/t{}", "/d".repeat(depth))).collect();
    for paths in [wide, nearly_flat, bushy(), deep] {
        site.plant("/t", paths.iter().cloned());
        assert!(site.ok("ls -R /t").lines().skip(1).eq(&paths));
        let total = &site.json("du --json /t")[0];
        assert_eq!([&total["nodes"], &total["bytes"]], [paths.len() + 1; 2]);
        site.ok("deleteall /t");
        assert_eq!(site.ok("ls"), "zookeeper\n");
    }
}

#[test]
fn what_may_not_be_read_or_deleted_is_named_and_the_rest_is_done() {
    let site = Site::new();
    site.script(SMALL_TREE);
    site.script("setAcl /t/a world:anyone:a\nsetAcl /t/z world:anyone:w");
    let found = site.run("find /t --leaf").fails(6, "\"/t/a\": no permission");
    assert_eq!(found.out(), "/t/a-b/1/2/3\n");
    assert!(site.run("tree /t").fails(6, "2 of the nodes").out().contains("a  (no permission)"));
    site.run("deleteall -b 2 /t").fails(6, "1 of the nodes");
    assert_eq!(site.ok("ls /t"), "a\n");
}

#[test]
fn an_acl_that_shuts_its_author_out_still_reaches_every_node() {
    let site = Site::new();
    site.plant("/t", bushy().into_iter());
    site.ok("setAcl -R /t world:anyone:a");
    for path in ["/t", "/t/00/00/00", "/t/21/21/21"] {
        assert_eq!(site.ok(&format!("getAcl {path}")), "world:anyone:a\n");
    }
}

/// Holds a walk at its start, by not reading its output, until `meanwhile` has run.
fn list_around(site: &mut Site, meanwhile: impl FnOnce(&mut Site)) -> usize {
    site.plant("/t", (0..20_000).map(|index| format!("/t/{index:050}")));
    let mut walk = site.spawn("ls -R /t");
    let mut out = BufReader::new(walk.stdout.take().unwrap());
    let mut listed = String::new();
    // The second line shows that the root has been listed.
    (0..2).for_each(|_| _ = out.read_line(&mut listed).unwrap());
    meanwhile(site);
    out.read_to_string(&mut listed).unwrap();
    Ran::of(walk).ok();
    listed.lines().count()
}

#[test]
fn nodes_may_vanish_during_a_walk() {
    let count = list_around(&mut Site::new(), |site| _ = site.ok("deleteall /t"));
    assert!((2..10_000).contains(&count), "{count}");
}

#[test]
fn a_walk_outlives_its_server() {
    let count = list_around(&mut Site::of(3, ""), |site| {
        for index in 0..3 {
            site.ensemble.members[index].kill();
            site.ensemble.start(|| Ok(())).unwrap();
        }
    });
    assert_eq!(count, 20_001);
}
