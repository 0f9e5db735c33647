use tokio::task::JoinHandle;
use zabra_recipes::{Outcome, Participant, Result, Transaction, Vote};

use super::contender::{Contender, Finish};
use super::{kill_leader, three_servers_and, wait_for_children};
use crate::harness::{Nodes, Wait, wait_until};

fn open(contender: &Contender, path: &str) -> Transaction {
    Transaction::open(&contender.session, path, &["a", "b"]).wait().unwrap()
}

fn enlist(contender: &Contender, path: &str, name: &str) -> Participant {
    open(contender, path).enlist(name).wait().unwrap()
}

fn coordinate(contender: &Contender, path: &str) -> JoinHandle<Result<Outcome>> {
    let transaction = open(contender, path);
    contender.start(|_| async move { transaction.coordinate("coordinator").await })
}

#[test]
fn commits_through_the_deaths_of_a_coordinator_and_the_leader() {
    let (mut ensemble, [a, b, victim, successor]) = three_servers_and();
    let client = ensemble.client();
    coordinate(&victim, "/t");
    wait_for_children(&client, "/t/coordinators", 1);
    let decision = coordinate(&successor, "/t");
    a.proxy.lose_reply_to("-vote-");
    let (ballot_a, ballot_b) = (enlist(&a, "/t", "a"), enlist(&b, "/t", "b"));
    a.proxy.wait_for_lost_replies(1);
    let vote_a = a.start(|_| ballot_a.vote(Vote::Yes));

    victim.kill();
    let client = kill_leader(&mut ensemble);
    assert_eq!(client.stat("/t/outcome"), None);
    successor.proxy.lose_reply_to("commit");
    assert_eq!(b.start(|_| ballot_b.vote(Vote::Yes)).finish(), Outcome::Commit);
    successor.proxy.wait_for_lost_replies(1);
    assert_eq!([vote_a.finish(), decision.finish()], [Outcome::Commit; 2]);

    a.kill();
    assert_eq!(coordinate(&b, "/t").finish(), Outcome::Commit);
    assert_eq!(open(&b, "/t").abort().wait(), Ok(Outcome::Commit));
    assert!(open(&b, "/t").enlist("a").wait().is_err());
    assert!(Transaction::open(&b.session, "/t", &["b"]).wait().is_err());
}

#[test]
fn aborts_on_a_no_or_a_death() {
    let (ensemble, [a, b, coordinator, victim]) = three_servers_and();
    let client = ensemble.client();
    let decision = coordinate(&coordinator, "/no");
    assert_eq!(enlist(&a, "/no", "a").vote(Vote::No).wait(), Ok(Outcome::Abort));
    assert_eq!(decision.finish(), Outcome::Abort);

    let decision = coordinate(&coordinator, "/silent");
    let _ballot = enlist(&victim, "/silent", "a");
    victim.kill();
    assert_eq!(decision.finish(), Outcome::Abort);

    // The coordinator has seen both say yes, and one dies before the decision is written.
    let (ballot_a, ballot_b) = (enlist(&a, "/late", "a"), enlist(&b, "/late", "b"));
    let votes = [a.start(|_| ballot_a.vote(Vote::Yes)), b.start(|_| ballot_b.vote(Vote::Yes))];
    for participant in ["/late/participants/a", "/late/participants/b"] {
        let ballot = format!("{participant}/{}", client.children(participant)[0]);
        wait_until("it has voted", || client.read(&ballot) == b"yes");
    }
    coordinator.proxy.go_down_instead_of("commit");
    let decision = coordinate(&coordinator, "/late");
    coordinator.proxy.wait_for_lost_replies(1);
    a.kill();
    coordinator.proxy.heal();
    let [_, vote_b] = votes;
    assert_eq!([decision.finish(), vote_b.finish()], [Outcome::Abort; 2]);
}
