//! Who may change state or see data.

use zookeeper_client::{Acl, AuthId, Permission};

use super::{SUPER, call, with_super_user};
use crate::access::{all_for, digest_id, for_anyone};
use crate::harness::{Nodes, Server, Wait};

const GUARDED: [&str; 12] = [
    "activity",
    "crst",
    "dump",
    "hash",
    "orst",
    "snapshot",
    "srst",
    "stmk",
    "transfer_leader",
    "wchc",
    "wchp",
    "wchs",
];

fn snapshot_status(server: &Server, headers: &[(&str, &str)]) -> u16 {
    call(server, "GET", "snapshot?streaming=false", headers).0
}

/// Anyone may still change it.
fn set_root(server: &Server, entry: Acl) {
    server.client().set_acl("/", &[entry, for_anyone(Permission::ALL)], None).wait().unwrap();
}

#[test]
fn neither_an_open_root_nor_skip_acl_makes_a_made_up_password_enough() {
    let settings = format!("{}\nskipACL=yes\n4lw.commands.whitelist=wchp", with_super_user());
    let server = Server::standalone(&settings);
    for command in GUARDED {
        assert_eq!(call(&server, "POST", command, &[]).0, 401, "{command}");
        for (claim, expected) in [
            ("digest ann:password", 403),
            ("digest super:guess", 403),
            ("Basic YW5uOnBhc3N3b3Jk", 403),
            ("Basic !", 401),
            ("ip", 403),
            ("digest", 401),
            ("world anyone", 401),
            ("super", 401),
        ] {
            let status = call(&server, "POST", command, &[("Authorization", claim)]).0;
            assert_eq!(status, expected, "{command} as {claim}");
        }
    }
    assert!(server.snapshots().is_empty());
    assert_eq!(snapshot_status(&server, &[SUPER]), 200);
}

#[test]
fn an_identity_needs_all_five_permissions_on_the_root() {
    use Permission as P;
    let server = Server::standalone("");
    let (id, ann) = (digest_id("ann"), [("Authorization", "digest ann:password")]);
    let five = [P::READ, P::WRITE, P::CREATE, P::DELETE, P::ADMIN];
    for missing in five {
        let others = five.into_iter().filter(|&p| p != missing).reduce(|a, b| a | b).unwrap();
        set_root(&server, Acl::new(others, AuthId::new("digest", &id)));
        assert_eq!(snapshot_status(&server, &ann), 403, "without {missing}");
    }
    set_root(&server, all_for("digest", &id));
    assert_eq!(snapshot_status(&server, &ann), 200);
    assert_eq!(snapshot_status(&server, &[("Authorization", "digest ann:guess")]), 403);
}

#[test]
fn only_the_sockets_address_counts() {
    let server = Server::standalone("");
    let headers = [("Authorization", "ip 192.0.2.7"), ("X-Forwarded-For", "192.0.2.7")];
    set_root(&server, all_for("ip", "192.0.2.7"));
    assert_eq!(snapshot_status(&server, &headers), 403);
    set_root(&server, all_for("ip", "127.0.0.0/8"));
    assert_eq!(snapshot_status(&server, &headers), 200);
    assert_eq!(snapshot_status(&server, &[("Authorization", "digest any:thing")]), 403);
}

#[test]
fn what_is_open_shows_no_path_and_no_secret() {
    let server = Server::standalone(&with_super_user());
    let client = server.client();
    client.make("/hidden", b"hidden");
    let _watch = client.get_and_watch_data("/hidden").wait().unwrap();
    let answers = zabra::admin::COMMANDS.iter().map(|c| call(&server, "GET", c.name, &[]).1);
    let shown = answers.map(|fields| fields.to_string()).collect::<String>() + &server.word("zabr");
    assert!(shown.contains("num_total_watches") && shown.contains("client_port"));
    assert!(!shown.contains("hidden") && !shown.contains(&digest_id("super")[6..]));
}
