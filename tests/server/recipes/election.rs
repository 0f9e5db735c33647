use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use zabra_recipes::{Election, Leader};

use super::contender::{Contender, Finish};
use super::{kill_leader, three_servers_and, wait_for_children};
use crate::harness::{Nodes, Wait, wait_until};

const PATH: &str = "/election";

/// The tokens of the terms that have begun, and of the work that is running.
#[derive(Default)]
struct Terms {
    begun: Vec<u64>,
    running: Vec<u64>,
}

struct Work(Arc<Mutex<Terms>>, u64);

impl Drop for Work {
    fn drop(&mut self) {
        self.0.lock().unwrap().running.retain(|&token| token != self.1);
    }
}

fn serve(contender: &Contender, id: &'static str, terms: &Arc<Mutex<Terms>>) {
    let terms = terms.clone();
    let work = move |token| {
        terms.lock().unwrap().begun.push(token);
        terms.lock().unwrap().running.push(token);
        let work = Work(terms.clone(), token);
        async move {
            let _work = work;
            pending::<()>().await
        }
    };
    contender.start(|session| async move { Election::new(&session, PATH).serve(id, work).await });
}

#[test]
fn one_successor_takes_over_and_an_observer_follows() {
    let (mut ensemble, [first, second, third, observer]) = three_servers_and();
    let (client, terms) = (ensemble.client(), Arc::default());
    let after = |known: Option<Leader>| {
        observer.start(|session| async move {
            Election::new(&session, PATH).leader_after(known.as_ref()).await
        })
    };
    let runs_alone = |terms: &Mutex<Terms>, leader: &Option<Leader>, id: &str| {
        let leader = leader.as_ref().unwrap();
        assert_eq!(leader.id, id);
        wait_until("it alone is active", || terms.lock().unwrap().running == [leader.token]);
    };
    assert_eq!(Election::new(&observer.session, PATH).leader().wait(), Ok(None));
    let leader = after(None);
    for (place, (contender, id)) in (1..).zip([(&first, "1"), (&second, "2"), (&third, "3")]) {
        contender.proxy.lose_reply_to("-lock-");
        serve(contender, id, &terms);
        contender.proxy.wait_for_lost_replies(1);
        wait_for_children(&client, PATH, place);
    }
    let leader = leader.finish();
    runs_alone(&terms, &leader, "1");

    let leader = after(leader);
    first.kill();
    let leader = leader.finish();
    runs_alone(&terms, &leader, "2");

    let leader = after(leader);
    let client = kill_leader(&mut ensemble);
    assert_eq!(client.children(PATH).len(), 2);
    assert!(!leader.is_finished());
    second.kill();
    let leader = leader.finish();
    runs_alone(&terms, &leader, "3");

    third.kill();
    assert_eq!(after(leader).finish(), None);
    let begun = &terms.lock().unwrap().begun;
    assert!(begun.len() == 3 && begun.is_sorted(), "{begun:?}");
}

#[test]
fn a_leader_that_is_cut_off_stops_and_stands_again_with_a_new_session() {
    let (ensemble, [standby]) = three_servers_and();
    let active = Contender::with_timeout(&ensemble, Duration::from_secs(4));
    let terms = Arc::new(Mutex::new(Terms::default()));
    serve(&active, "active", &terms);
    wait_until("it is active", || !terms.lock().unwrap().running.is_empty());
    active.proxy.go_down();
    let lease = Election::new(&standby.session, PATH).campaign("standby").wait().unwrap();
    assert_eq!(terms.lock().unwrap().running, [0_u64; 0]);

    active.proxy.heal();
    wait_for_children(&ensemble.client(), PATH, 2);
    let token = lease.token();
    lease.release().wait().unwrap();
    wait_until("it is active again", || terms.lock().unwrap().running.first() > Some(&token));
}
