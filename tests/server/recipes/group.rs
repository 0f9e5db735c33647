use zabra_recipes::{Group, Member, Roster};

use super::contender::Contender;
use super::{kill_leader, three_servers_and};
use crate::harness::{Nodes, Wait};

const PATH: &str = "/services/search";

fn group(contender: &Contender) -> Group {
    Group::new(&contender.session, PATH)
}

#[track_caller]
fn reaches(roster: &mut Roster, members: &[(&str, Option<&str>)]) {
    let member = |&(name, data): &(&str, Option<&str>)| Member {
        name: name.into(),
        data: data.map(Vec::from),
    };
    while roster.members() != members.iter().map(member).collect::<Vec<_>>() {
        roster.changed().wait().unwrap();
    }
}

#[test]
fn tells_live_members_from_known_ones() {
    let (mut ensemble, [a, b, restarted_b, observer]) = three_servers_and();
    let mut roster = group(&observer).watch().wait().unwrap();
    let _a = group(&a).join("a", b"1").wait().unwrap();
    let _b = group(&b).join("b", b"2").wait().unwrap();
    reaches(&mut roster, &[("a", Some("1")), ("b", Some("2"))]);

    restarted_b.proxy.lose_reply_to("-live-");
    let new_b = group(&restarted_b).join("b", b"3").wait().unwrap();
    restarted_b.proxy.wait_for_lost_replies(1);
    reaches(&mut roster, &[("a", Some("1")), ("b", Some("3"))]);

    let client = kill_leader(&mut ensemble);
    assert_eq!(client.children("/services/search/b").len(), 2);
    b.kill();
    observer.expire();
    a.kill();
    observer.proxy.heal();
    reaches(&mut roster, &[("a", None), ("b", Some("3"))]);
    assert_eq!(group(&restarted_b).members().wait().unwrap(), roster.members());

    assert_eq!(group(&restarted_b).forget("b").wait(), Ok(false));
    assert_eq!(group(&restarted_b).forget("a").wait(), Ok(true));
    drop(new_b);
    reaches(&mut roster, &[("b", None)]);
    assert!(group(&restarted_b).join("a/b", b"").wait().is_err());
}
