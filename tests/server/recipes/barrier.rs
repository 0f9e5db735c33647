use zabra_recipes::Barrier;

use super::contender::{Contender, Finish};
use super::{kill_leader, three_servers_and, wait_for_children};
use crate::harness::{Nodes, Wait};

const PATH: &str = "/barrier";

#[test]
fn opens_only_when_enough_are_there_at_once() {
    let (mut ensemble, [victim, quitter, cut_off, second, third]) = three_servers_and();
    let arrive = |party: &Contender| {
        party.start(|session| async move { Barrier::new(&session, PATH).arrive(3).await })
    };
    let client = ensemble.client();
    let (_, quitting) = (arrive(&victim), arrive(&quitter));
    wait_for_children(&client, PATH, 2);
    victim.kill();
    quitting.abort();
    wait_for_children(&client, PATH, 0);

    let first = arrive(&cut_off);
    second.proxy.lose_reply_to("-party-");
    let second_waits = arrive(&second);
    second.proxy.wait_for_lost_replies(1);
    wait_for_children(&client, PATH, 2);
    let client = kill_leader(&mut ensemble);
    assert_eq!(client.children(PATH).len(), 2);
    assert!(!first.is_finished() && !second_waits.is_finished());

    cut_off.proxy.go_down();
    third.proxy.lose_reply_to("/open");
    arrive(&third).finish();
    second_waits.finish();
    cut_off.proxy.heal();
    first.finish();
    assert_eq!(client.children(PATH), ["open"]);
    Barrier::new(&quitter.session, PATH).wait().wait().unwrap();
}
